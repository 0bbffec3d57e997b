"""The random, linear, MLP and replay policies."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

import jumpylite as jp
from jumpylite._util.checks import one_of, positive_int
from jumpylite._util.types import Array, EnvLike, Key, PyTree, Shape
from jumpylite._xla.noise import written_out
from jumpylite.protocol import Wrapper
from jumpylite.rollouts._policies.policy import Decision, Policy, Rule, as_temperature, from_rule
from jumpylite.rollouts._policies.sampling import categorical, gaussian
from jumpylite.rollouts._storage.origin import task_name

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jp.tanh,
    "relu": lambda x: jp.maximum(x, 0.0),
    "swish": lambda x: 0.5 * x * (1 + jp.tanh(0.5 * x)),
}


@dataclasses.dataclass(frozen=True)
class Uniform(Rule):
    _stored_as = "random"

    def stacked(self, policy: Policy) -> Shape:
        return np.shape(policy.params["low"])[:-1]

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        low, high = policy.params["low"], policy.params["high"]
        return jp.random.uniform(written_out(key), batch + low.shape, minval=low, maxval=high)

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        return noise, None, {}


def random_policy(env: EnvLike) -> Policy:
    """Actions `(action_size,)` drawn uniformly from `env.action_range`, or else from [-1, 1]."""
    low, high = (
        jp.broadcast_to(jp.asarray(bound, float), (env.action_size,))
        for bound in Wrapper(env).action_range
    )
    if jp.backend_of(low, high) == "numpy" and not np.isfinite([low, high]).all():
        raise ValueError(f"A random policy needs a finite action_range, got {low} to {high}.")
    return from_rule(Uniform(), params={"low": low, "high": high}, made_for=_task(env))


def _task(env: EnvLike) -> str | None:
    # Anything that has the sizes will do in place of an env.
    return task_name(env) if hasattr(env, "step") else None


@dataclasses.dataclass(frozen=True)
class Network(Rule):
    _stored_as = "mlp"
    activation: str
    sampling: str | None
    obs_key: str | None = None

    def __post_init__(self) -> None:
        if self.obs_key is None:  # Files and sweeps know a network by `vars`, and older ones too.
            del vars(self)["obs_key"]
        one_of("activation", self.activation, tuple(_ACTIVATIONS))
        one_of("sampling", self.sampling, (None, "gaussian", "categorical"))

    def stacked(self, policy: Policy) -> Shape:
        return np.shape(policy.params["layers"][0]["weight"])[:-2]

    def inputs(self, obs: PyTree) -> PyTree:
        """The part of an observation, or of its sizes, that the network reads."""
        if self.obs_key is None:
            return obs
        if not isinstance(obs, Mapping) or self.obs_key not in list(obs):
            has = f"has the keys {list(obs)}" if isinstance(obs, Mapping) else "is not a dict"
            raise ValueError(
                f"This policy reads obs[{self.obs_key!r}], but the observation {has}. Make the "
                "policy with another obs_key, or with none to read the whole observation."
            )
        return obs[self.obs_key]

    def draw(self, policy: Policy, key: Key, batch: Shape) -> PyTree:
        if self.sampling is None:
            return None
        sampler = jp.random.normal if self.sampling == "gaussian" else jp.random.gumbel
        return sampler(key, batch + policy.params["layers"][-1]["weight"].shape[1:])

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        layers = policy.params["layers"]
        parts = jax.tree.leaves(self.inputs(obs))
        x = jp.concatenate([jp.reshape(x, (*batch, -1)) for x in parts], axis=-1)
        if x.shape[-1] != len(layers[0]["weight"]):
            raise ValueError(
                f"This policy takes observations of size {len(layers[0]['weight'])}, got "
                f"{x.shape[-1]}. It was made for another env, or for other options of this one."
            )
        for index, layer in enumerate(layers):
            x = _ACTIVATIONS[self.activation](x) if index else x
            x = jp.matmul(x, layer["weight"]) + layer["bias"]
        if self.sampling is None:
            return x, None, {}
        assert policy.temperature is not None
        if self.sampling == "gaussian":
            action, log_prob = gaussian(noise, x, policy.params["log_std"], policy.temperature)
        else:
            action, log_prob = categorical(noise, x, policy.temperature)
        return action, None, {"log_prob": log_prob}


def mlp_policy(
    env: EnvLike,
    key: Key | None = None,
    hidden: Sequence[int] = (64, 64),
    *,
    activation: str = "tanh",
    sampling: str | None = None,
    temperature: float = 1.0,
    num_outputs: int | None = None,
    obs_key: str | None = None,
) -> Policy:
    """A multilayer perceptron.

    `params['layers']` is a list of `{'weight': (inputs, outputs), 'bias': (outputs,)}`.

    Args:
        env: gives `observation_size` and `action_size`.
        key: draws the weights, with the variance `1 / inputs`. Without it they are zero.
        hidden: the widths of the hidden layers.
        activation: `'tanh'`, `'relu'` or `'swish'`. The last layer has none.
        sampling: None acts with the outputs. `'gaussian'` takes them as the mean, beside
            `params['log_std']`, and `'categorical'` as the logits of an integer action `()`.
            Both report `extras['log_prob']`.
        temperature: of the sampling; 0 is greedy.
        num_outputs: the width of the last layer; `env.action_size` by default.
        obs_key: the one entry of a dict observation to read, such as `'state'`. Without it, all
            are joined in the order of their sorted keys, even those meant for a critic alone.
    """
    rule = Network(activation, sampling, obs_key)
    size = rule.inputs(env.observation_size)
    shapes = jax.tree.leaves(size, is_leaf=lambda x: not isinstance(x, Mapping))
    widths = [
        sum(int(np.prod(shape)) for shape in shapes),
        *(positive_int("A hidden width", width) for width in np.atleast_1d(hidden).tolist()),
        positive_int("num_outputs", env.action_size if num_outputs is None else num_outputs),
    ]
    layers = []
    for index, shape in enumerate(itertools.pairwise(widths)):
        weight = jp.zeros(shape)
        if key is not None:
            weight = jp.random.normal(jp.random.fold_in(key, index), shape) / math.sqrt(shape[0])
        layers.append({"weight": weight, "bias": jp.zeros(shape[1])})
    params: dict[str, PyTree] = {"layers": layers}
    if sampling == "gaussian":
        params["log_std"] = jp.zeros(widths[-1])
    if sampling is None and temperature != 1:
        raise ValueError("temperature needs sampling='gaussian' or sampling='categorical'.")
    scale = as_temperature(temperature) if sampling else None
    return from_rule(rule, params=params, temperature=scale, made_for=_task(env))


def linear_policy(env: EnvLike, key: Key | None = None, **options: Any) -> Policy:
    """`obs @ weight + bias`: an `mlp_policy` without hidden layers, with the same options.

    `params['layers'][0]` has `'weight'`, `(observation_size, action_size)`, and `'bias'`.
    """
    return mlp_policy(env, key, hidden=(), **options)


@dataclasses.dataclass(frozen=True)
class Replay(Rule):
    _stored_as = "replay"

    def stacked(self, policy: Policy) -> Shape:
        return np.shape(policy.memory)

    def decide(
        self, policy: Policy, memory: PyTree, obs: PyTree, noise: PyTree, batch: Shape
    ) -> Decision:
        log = policy.params["actions"]
        index = jp.minimum(memory, len(jax.tree.leaves(log)[0]) - 1)
        return jax.tree.map(lambda x: jp.asarray(x)[index], log), memory + 1, {}


def replay_policy(actions: PyTree) -> Policy:
    """Play the logged `actions`, `(T, action_size)`, from the start of every episode.

    After step `T` it holds the last action. Each env in a batch plays the same log.
    """
    actions = jax.tree.map(jp.asarray, actions, is_leaf=lambda x: isinstance(x, list))
    for x in jax.tree.leaves(actions):
        if not x.ndim or not len(x):
            raise ValueError(f"replay_policy takes actions (T, action_size), T > 0, got {x.shape}.")
    return from_rule(Replay(), params={"actions": actions}, memory=jp.zeros((), int))
