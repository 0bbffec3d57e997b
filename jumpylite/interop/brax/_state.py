"""Our physics state as brax's envs read it."""

from typing import Self

import jax
from brax import base

from jumpylite import physics
from jumpylite._util.types import PyTree
from jumpylite.interop._shared.adapted_data import AdaptedData

USE_OURS = "Start and step the physics with the env's own pipeline_init and pipeline_step."


@jax.tree_util.register_pytree_with_keys_class
class PipelineState(AdaptedData):
    """A physics state whose `x` and `xd` have brax's types."""

    __slots__ = ()
    _WITHOUT_MJX = USE_OURS

    @property
    def x(self) -> base.Transform:
        """The links' frames: `pos` `(links, 3)` and `rot` `(links, 4)`."""
        return base.Transform(*super().x)

    @property
    def xd(self) -> base.Motion:
        """The links' velocities: `ang` and `vel`, each `(links, 3)`."""
        return base.Motion(*super().xd)

    def replace(self, **changes: PyTree) -> Self:
        if "x" in changes or "xd" in changes:
            raise ValueError(
                "x and xd follow from the joints, and cannot be replaced. Replace q and qd, or "
                "call pipeline_init(q, qd) to have x and xd at once."
            )
        return super().replace(**changes)


def for_brax(state: physics.State, sys: physics.System) -> PipelineState:
    """Return `state` with every body but the world as a link, as in brax's `sys.link`."""
    mj = sys.mj_model
    bodies, roots = tuple(range(1, mj.nbody)), tuple(mj.body_rootid[1:].tolist())
    return PipelineState(state._fields, sys._model.layout._replace(bodies=bodies, roots=roots))
