"""Running a policy in an env, compiled: the latest code is kept, and calls are short."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterator

import jax

from jumpylite._util.types import Array, EnvLike, PyTree

# jax.jit keeps thousands of static arguments alive, so neither the env nor the policy's function
# is an argument. Each pair has jitted closures of its own, and their caches go with them.
_MAX_PAIRS = 32
# Long enough to hide the cost of a call. Steps that grow ten times slower still end in a second.
_CALL_SECONDS = 0.1
# Env steps in the first call, before anything is known of their cost.
_FIRST_ROWS = 64

Program = Callable[..., PyTree]
Options = tuple[tuple[str, object], ...]


class _EnvRef:
    """Identifies an env, hashable or not, without keeping it alive."""

    def __init__(self, env: EnvLike) -> None:
        self._id = id(env)
        # The code of an env that has gone is freed at once. This list is its only owner.
        self.code: list[jax.stages.Wrapped] = []
        code = self.code
        self.get: Callable[[], EnvLike | None] = (
            weakref.ref(env, lambda _: code.clear()) if type(env).__weakrefoffset__ else lambda: env
        )

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _EnvRef) and self.get() is other.get()


@functools.lru_cache(_MAX_PAIRS)
def _code(env: _EnvRef, structure: jax.tree_util.PyTreeDef) -> list[jax.stages.Wrapped]:
    get_env = env.get

    def call(
        program: Program, options: Options, leaves: list[Array], into: PyTree, *args: PyTree
    ) -> PyTree:
        args = args if into is None else (*args, into)
        return program(get_env(), structure.unflatten(leaves), *args, **dict(options))

    env.code.append(jax.jit(call, static_argnums=(0, 1), donate_argnums=3))
    return env.code


class Compiled:
    """`program(env, policy, *args, **options)` under `jit`, with the options static."""

    def __init__(self, program: Program, env: EnvLike, policy: PyTree, **options: object):
        leaves, structure = jax.tree.flatten(policy)
        self._env = env  # The jitted closure holds it weakly.
        self._jitted = _code(_EnvRef(env), structure)[0]
        self._bound = (program, tuple(options.items()), leaves)

    def __call__(self, *args: PyTree, into: PyTree = None) -> PyTree:
        """`into` is a last argument whose arrays are given up, for the result to reuse."""
        return self._jitted(*self._bound, into, *args)

    def trace(self, *args: PyTree) -> jax.stages.Traced:
        """Trace for these arguments without running. A later call reuses the work."""
        return self._jitted.trace(*self._bound, None, *args)


class Pace:
    """Sizes each call by the time of the last, since Python acts on Ctrl-C only between calls."""

    def __init__(self, num_envs: int) -> None:
        self._steps = max(1, _FIRST_ROWS // num_envs)

    @contextlib.contextmanager
    def call(self, remaining: int) -> Iterator[int]:
        """Give the number of steps for the block to take. It must wait for them to finish."""
        count, start = min(self._steps, remaining), time.perf_counter()
        yield count
        seconds = max(time.perf_counter() - start, 1e-6)
        self._steps = max(1, int(count * _CALL_SECONDS / seconds))
