"""The policy networks of brax's PPO and SAC, in `jp`, so that they run and load without brax."""

import dataclasses
import math
from collections.abc import Mapping

import jumpylite as jp
from jumpylite._util.checks import one_of
from jumpylite._util.types import Array, Key, PyTree, Shape
from jumpylite.rollouts._policies.policy import Decision, Policy, Rule, as_temperature, from_rule
from jumpylite.rollouts._policies.sampling import gaussian

_MIN_STD = 0.001
_NORM_EPSILON = 1e-6


@dataclasses.dataclass(frozen=True)
class Actor(Rule):
    """An MLP on `(obs - mean) / std`, with two heads for the centre and spread of a Gaussian.

    Its `params` are `obs_mean`, `obs_std`, a list `layers`, and the heads `centre` and `spread`.
    A layer or head has `weight` and `bias`. A layer may have a `norm`, with `scale` and `bias`.

    Attributes:
        activation: the name of a function in `jp.nn`.
        obs_key: the entry that it reads of a dict observation.
        spread: what makes a standard deviation of that head's output: `'softplus'`, `'exp'` or
            `'identity'`.
        squashed: whether the action passes through `tanh`.
    """

    _stored_as = "actor"
    ACTIVATIONS = (
        *("swish", "relu", "tanh", "elu", "gelu", "leaky_relu", "selu", "celu", "mish"),
        *("sigmoid", "softplus", "soft_sign", "relu6", "hard_swish", "hard_tanh"),
    )

    activation: str
    obs_key: str | None
    spread: str
    squashed: bool

    def __post_init__(self) -> None:
        one_of("activation", self.activation, self.ACTIVATIONS)
        one_of("spread", self.spread, ("softplus", "exp", "identity"))

    def policy(self, params: PyTree, temperature: float) -> Policy:
        """The policy of this network with these arrays."""
        return from_rule(self, params=params, temperature=as_temperature(temperature))

    def stacked(self, policy: Policy) -> Shape:
        return jp.shape(policy.params["centre"]["bias"])[:-1]

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        return jp.random.normal(key, batch + policy.params["centre"]["bias"].shape)

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        params = policy.params
        x = (self._input(obs, len(params["obs_mean"])) - params["obs_mean"]) / params["obs_std"]
        for layer in params["layers"]:
            x = getattr(jp.nn, self.activation)(_affine(layer, x))
            if "norm" in layer:
                x = jp.nn.standardize(x, epsilon=_NORM_EPSILON)
                x = x * layer["norm"]["scale"] + layer["norm"]["bias"]
        spread = _affine(params["spread"], x)
        if self.spread == "softplus":
            spread = jp.nn.softplus(spread) + _MIN_STD
        elif self.spread == "exp":
            spread = jp.exp(spread)
        # Nothing keeps a spread that is learned as it stands above 0.
        noise, log_std = jp.sign(spread) * noise, jp.log(jp.maximum(abs(spread), 1e-30))
        assert policy.temperature is not None
        action, log_prob = gaussian(
            noise, _affine(params["centre"], x), log_std, policy.temperature
        )
        if self.squashed:
            log_slope = 2 * (math.log(2) - action - jp.nn.softplus(-2 * action))
            log_prob = jp.where(policy.temperature > 0, log_prob - jp.sum(log_slope, -1), 0.0)
            action = jp.tanh(action)
        return action, None, {"log_prob": log_prob}

    def _input(self, obs: PyTree, size: int) -> Array:
        x = obs.get(self.obs_key) if isinstance(obs, Mapping) else obs
        if x is None or jp.shape(x)[-1:] != (size,):
            entry = "" if self.obs_key is None else f" under the key {self.obs_key!r}"
            got = f"the keys {list(obs)}" if x is None else f"the shape {jp.shape(x)}"
            raise ValueError(
                f"This policy takes observations of size {size}{entry}, got {got}. It was made "
                "for another env, or for other options of this one."
            )
        return jp.asarray(x, float)


def _affine(layer: PyTree, x: Array) -> Array:
    return jp.matmul(x, layer["weight"]) + layer["bias"]
