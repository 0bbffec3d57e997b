"""brax's envs on our engines, its trainers on current JAX, and their results as policies."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from jumpylite._env.stack import AnyEnv, with_base
from jumpylite._util.checks import flag, import_extra
from jumpylite._util.types import PyTree
from jumpylite.interop.brax._policy import MakePolicy, converted
from jumpylite.rollouts import Policy

__all__ = ["adapt", "to_policy", "trainer_compat"]


def adapt(env: AnyEnv, backend: str = "auto", fields: Iterable[str] = ()) -> AnyEnv:
    """Return a copy of a brax env that simulates on our engines. `env` is not changed.

    The copy is an instance of the same class, inside the same wrappers, with the same shapes of
    observation and action. It simulates its `sys` as it stands, also while a domain randomization
    wrapper replaces it. Its code is brax's, so it runs JAX even on a NumPy key. Its attribute
    `backend` keeps brax's name, because that code may read it.

    You can assign `env.sys` through brax's wrappers. `reset`, `step` and `render` see a change
    under both MuJoCo's name and brax's, and if both are changed, MuJoCo's wins. A state's
    `contact` has `dist`, `pos`, `frame`, `geom`, `geom1`, `geom2` and `link_idx`.

    Args:
        env: a `brax.envs.PipelineEnv` on any of brax's backends, bare or wrapped.
        backend: the engine; see `physics.init`.
        fields: `MjData` fields for the pipeline state to hold, for code outside the env. Those
            that the env's own `reset` and `step` read are found by tracing them. An env that was
            made with `debug=True` holds `'contact'`.
    """
    import_extra("brax", "brax")
    from jumpylite.interop.brax._env import adapted

    return with_base(env, lambda base: adapted(base, backend, fields))


def to_policy(make_policy: MakePolicy, params: PyTree, *, deterministic: bool = True) -> Policy:
    """Turn what brax's PPO or SAC returns into a `Policy`, which saves and loads without brax.

        make_policy, params, _ = ppo.train(...)
        to_policy(make_policy, params).save("policy.npz")

    The policy holds the network and the statistics that normalize its observations. Before it is
    returned, its actions are checked against those of `make_policy(params)`.

    Args:
        make_policy: the trainer's first result, which PPO's `policy_params_fn` gets too.
        params: the trainer's second result.
        deterministic: whether it takes the most likely action. That is temperature 0, and
            `policy.replace(temperature=1)` samples as in training.
    """
    return converted(make_policy, params, 0.0 if flag("deterministic", deterministic) else 1.0)


@contextlib.contextmanager
def trainer_compat() -> Iterator[None]:
    """Let brax's trainers run on current JAX, inside this block only.

    PPO, SAC and APG call `jax.device_put_replicated`, which JAX has removed. This supplies it, to
    all threads, until the block ends.
    """
    if hasattr(jax, "device_put_replicated"):
        yield
        return
    vars(jax)["device_put_replicated"] = _device_put_replicated
    try:
        yield
    finally:
        del vars(jax)["device_put_replicated"]


def _device_put_replicated(tree: PyTree, devices: Sequence[jax.Device]) -> PyTree:
    """Give each leaf a leading axis, with one copy on each device, as `pmap` takes it."""
    # The trainers' `pmap`s give their results this axis, and would compile again for another.
    mesh = jax.sharding.Mesh(np.array(devices), ("i",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("i"))
    return jax.tree.map(lambda x: jax.device_put(np.stack([x] * len(devices)), sharding), tree)
