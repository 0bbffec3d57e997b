"""Which engine runs a plan."""

import functools
from collections.abc import Iterator, Mapping

from jumpylite.physics._engines.analytic import AnalyticEngine
from jumpylite.physics._engines.engine import Engine
from jumpylite.physics._engines.mjx import MjxEngine
from jumpylite.physics._engines.mujoco import C_ENGINE
from jumpylite.physics._engines.simd import Simd32Engine, SimdEngine
from jumpylite.physics._model.plan import Plan

Backend = str | Engine

ENGINES = {
    e.name: e for e in (SimdEngine(), Simd32Engine(), C_ENGINE, MjxEngine(), AnalyticEngine())
}
_AUTO = (AnalyticEngine(only_small=True), SimdEngine(warns=True), C_ENGINE)
_BRAX_BACKENDS = ("generalized", "spring", "positional")


def engines(backend: Backend = "auto") -> tuple[Engine, ...]:
    """The engines that `backend` stands for, in order of preference, on every device."""
    if isinstance(backend, Engine):
        return (backend,)
    if backend == "auto":
        return _AUTO
    if backend in _BRAX_BACKENDS:
        raise ValueError(
            f"{backend!r} is one of brax's own physics pipelines, which jumpylite does not have. "
            "Use backend='auto', or leave it out, for the fastest engine that suits the model."
        )
    if not isinstance(backend, str) or backend not in ENGINES:
        raise ValueError(
            f"backend must be one of auto, {', '.join(ENGINES)}, or an instance of "
            f"physics.Engine; got {backend!r}."
        )
    return (ENGINES[backend],)


def choose(plan: Plan, backend: Backend, numpy: bool) -> Engine:
    """The first engine of `backend` that can carry out `plan`, on `numpy` values or on JAX's."""
    for engine in engines(backend):
        if numpy and not engine.takes_numpy:
            return C_ENGINE
        if not (reason := engine.obstacle(plan)):
            return engine
    raise ValueError(
        f"backend={engine.name!r} cannot run this simulation: {reason}. Use backend='auto', or "
        "backend='mujoco' for the C engine, which runs any model."
    )


class Obstacles(Mapping[str, str | None]):
    """Each engine's obstacle to a plan. An engine is asked only when its entry is read."""

    def __init__(self, plan: Plan) -> None:
        self._find = functools.cache(lambda name: ENGINES[name].obstacle(plan))

    def __getitem__(self, name: str) -> str | None:
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return name in ENGINES

    def __iter__(self) -> Iterator[str]:
        return iter(ENGINES)

    def __len__(self) -> int:
        return len(ENGINES)

    def __repr__(self) -> str:
        return repr(dict(self))
