"""Which engine runs a plan."""

from __future__ import annotations

from jumpylite.physics._analytic import AnalyticEngine
from jumpylite.physics._engine import Engine
from jumpylite.physics._mjx import MjxEngine
from jumpylite.physics._mujoco import C_ENGINE
from jumpylite.physics._plan import Plan
from jumpylite.physics._simd import SimdEngine

Backend = str | Engine

ENGINES = {e.name: e for e in (SimdEngine(), C_ENGINE, MjxEngine(), AnalyticEngine())}
_FOR_PENDULUMS = AnalyticEngine(only_small=True)
_ON_A_CPU = (_FOR_PENDULUMS, SimdEngine(warns=True), C_ENGINE)
_ON_AN_ACCELERATOR = (_FOR_PENDULUMS, ENGINES["mjx"], C_ENGINE)
_BRAX_BACKENDS = ("generalized", "spring", "positional")


def engines(backend: Backend = "auto", *, accelerator: bool = False) -> tuple[Engine, ...]:
    """The engines that `backend` stands for, in order of preference.

    `accelerator` says that the values are JAX's and on a GPU or TPU.
    """
    if isinstance(backend, Engine):
        return (backend,)
    if backend == "auto":
        return _ON_AN_ACCELERATOR if accelerator else _ON_A_CPU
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


def choose(plan: Plan, backend: Backend, platform: str | None) -> Engine:
    """The first engine of `backend` that can carry out `plan`. NumPy values have no `platform`."""
    for engine in engines(backend, accelerator=platform not in (None, "cpu")):
        if platform is None and not engine.takes_numpy:
            return C_ENGINE
        if not (reason := engine.obstacle(plan)):
            return engine
    raise ValueError(
        f"backend={engine.name!r} cannot run this simulation: {reason}. Use backend='auto', or "
        "backend='mujoco' for the C engine, which runs any model on any platform."
    )
