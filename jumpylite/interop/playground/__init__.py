"""MuJoCo Playground's envs on our engines."""

from collections.abc import Iterable

from jumpylite import physics
from jumpylite._env.stack import AnyEnv, with_base
from jumpylite._util.checks import import_extra

__all__ = ["adapt"]


def adapt(env: AnyEnv, backend: physics.Backend = "auto", fields: Iterable[str] = ()) -> AnyEnv:
    """Return a copy of a Playground env that simulates on our engines. `env` is not changed.

    The copy is an instance of the same class, inside the same wrappers. It simulates its
    `mjx_model` as it stands, also while a domain randomizer replaces it. It gains `sys`, which is
    that model as a `physics.System`, and `backend`, the name of its engine. Its code is
    Playground's, so it runs JAX even on a NumPy key.

    Args:
        env: a `mujoco_playground.MjxEnv` without vision, bare or wrapped, with any `impl`.
        backend: the engine; see `physics.init`.
        fields: `MjData` fields for `state.data` to hold, for code outside the env. Those that the
            env's own `reset` and `step` read or write are found by tracing them.
    """
    import_extra("mujoco_playground", "playground")
    from jumpylite.interop.playground._env import adapted

    return with_base(env, lambda base: adapted(base, backend, fields))
