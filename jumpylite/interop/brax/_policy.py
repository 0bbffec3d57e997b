"""A `Policy` from what a brax trainer returns.

The trainer's `params` hold the weights. Its other choices, such as the activation and whether
observations are normalized, are hidden in closures. So each network that fits the weights is tried
on a few observations, and the one that acts as the trainer's own function does is kept.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

import jumpylite as jp
from jumpylite._util.types import Array, Key, PyTree
from jumpylite.rollouts import Policy, _Actor

MakePolicy = Callable[..., Callable[[PyTree, Key], tuple[Array, PyTree]]]

_TOLERANCE = 1e-3
# In standard deviations. Only far out does relu6 differ from relu, or a clipped observation show.
_SCALES = np.geomspace(0.5, 200, 128)
_OWN_NETWORK = (
    "to_policy knows the networks of brax's make_ppo_networks and make_sac_networks, with a common "
    "activation from jax.nn, no mean_clip_scale and no clipping of observations. For another, "
    "write Policy(lambda params, obs, key: make_policy(params, deterministic=True)(obs, key), "
    "params), which loads with like=."
)


def converted(make_policy: MakePolicy, params: PyTree, temperature: float) -> Policy:
    """The policy that acts as `make_policy(params)` does at temperature 1."""
    try:
        normalizer, network = params[:2]
        mean, std, tree = jp.to_numpy((normalizer.mean, normalizer.std, network["params"]))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise TypeError(
            "to_policy takes the first two results of a brax trainer: make_policy, params, _ = "
            f"ppo.train(...). These params have the structure {jax.tree.structure(params)}."
        ) from None
    # A single network has a bias, which has one axis.
    if members := min(map(np.shape, jax.tree.leaves(tree)), key=len, default=())[:-1]:
        raise ValueError(
            f"These params are a stack of networks, with the leading axes {members}, as from vmap "
            "or pmap. Take one with jax.tree.map(lambda x: x[0], params)."
        )
    if not all(np.isfinite(x).all() for x in jax.tree.leaves((mean, std, tree))):
        raise ValueError("These params hold NaN or infinity: training diverged. Try a lower rate.")
    try:
        candidates = list(_candidates(tree, mean, std))
    except KeyError:
        raise ValueError(f"This network has the parts {list(tree)}. {_OWN_NETWORK}") from None

    obs, key = _probes(mean, std), jp.random.PRNGKey(0)
    with jax.default_matmul_precision("highest"):  # A GPU would round to three digits.
        actions = [make_policy(params, deterministic=x)(obs, key)[0] for x in (True, False)]
    wanted = np.array(actions, float)

    # Rounding grows with the action and with the observation. Far out, a spread may overflow.
    sizes = (1 + abs(wanted).max(-1)) * np.maximum(_SCALES / 3, 1)
    compared = (sizes.max(0) < 1e30) | (_SCALES < 3)

    def error(policy: Policy) -> float:
        with np.errstate(all="ignore"):
            got = np.array([policy.replace(temperature=x)(obs, key)[0] for x in (0, 1)])
            errors = abs(got - wanted).max(-1) / sizes
        return float(np.nan_to_num(errors[:, compared], nan=np.inf).max())

    best = min(candidates, key=error, default=None)
    if best is None or error(best) > _TOLERANCE:
        raise ValueError(f"No network that fits these params acts as they do. {_OWN_NETWORK}")
    return best.replace(temperature=temperature)


def _probes(mean: PyTree, std: PyTree) -> PyTree:
    """An observation for each of `_SCALES`."""
    generator = np.random.default_rng(0)

    def drawn(mean: Array, std: Array) -> Array:
        noise = generator.normal(size=(*mean.shape, len(_SCALES))) * _SCALES
        return jp.asarray(mean + std * np.moveaxis(noise, -1, 0), float)

    return jax.tree.map(drawn, mean, std)


def _candidates(tree: PyTree, mean: PyTree, std: PyTree) -> Iterator[Policy]:
    squashed = "Dense_0" not in tree
    weights, spreads = _squashed(tree) if squashed else _plain(tree)
    size = len([*weights["layers"], weights["centre"]][0]["weight"])
    for obs_key in mean if isinstance(mean, Mapping) else [None]:
        own = (mean, std) if obs_key is None else (mean[obs_key], std[obs_key])
        if np.shape(own[0]) != (size,):
            continue
        for (obs_mean, obs_std), activation, spread in itertools.product(
            [own, (jp.zeros(size), jp.ones(size))], _Actor.ACTIVATIONS, spreads
        ):
            params = weights | {"obs_mean": obs_mean, "obs_std": obs_std}
            yield _Actor(activation, obs_key, spread, squashed).policy(params, 0)


def _squashed(tree: PyTree) -> tuple[PyTree, list[str]]:
    """For `distribution_type='tanh_normal'`, whose last layer holds both heads."""
    layers = _layers(tree)
    last = _dense(tree[f"hidden_{max(len(layers) - 1, 0)}"])
    half = len(last["bias"]) // 2
    centre = {name: x[..., :half] for name, x in last.items()}
    spread = {name: x[..., half:] for name, x in last.items()}
    return {"layers": layers[:-1], "centre": centre, "spread": spread}, ["softplus"]


def _plain(tree: PyTree) -> tuple[PyTree, list[str]]:
    """For `distribution_type='normal'`, whose spread may not depend on the observation."""
    centre = _dense(tree["Dense_0"])
    if "Dense_1" in tree:
        spread = _dense(tree["Dense_1"])
    else:
        (bias,) = tree["std_param" if "std_param" in tree else "std_logparam"].values()
        spread = {"weight": jp.zeros_like(centre["weight"]), "bias": bias}
    weights = {"layers": _layers(tree.get("MLP_0", {})), "centre": centre, "spread": spread}
    return weights, ["identity", "exp"]


def _layers(tree: PyTree) -> list[PyTree]:
    layers: list[PyTree] = []
    while f"hidden_{(index := len(layers))}" in tree:
        norm = {"norm": dict(tree[name])} if (name := f"LayerNorm_{index}") in tree else {}
        layers.append(_dense(tree[f"hidden_{index}"]) | norm)
    return layers


def _dense(layer: PyTree) -> dict[str, PyTree]:
    return {"weight": layer["kernel"], "bias": layer["bias"]}
