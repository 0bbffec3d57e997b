"""Our physics state as brax's envs read it."""

from __future__ import annotations

from collections.abc import Mapping

import jax
from brax import base

from jumpylite import physics
from jumpylite._util.types import Array, PyTree
from jumpylite.interop._shared.adapting import can_be_held

# MjData holds these as rows of 9, and MJX as matrices.
_MATRICES = ("xmat", "ximat", "geom_xmat", "site_xmat", "cam_xmat")
USE_OURS = "Start and step the physics with the env's own pipeline_init and pipeline_step."


class MissingFieldError(AttributeError):
    """A pipeline state was asked for the field `name`, which it does not hold."""


@jax.tree_util.register_pytree_with_keys_class
class PipelineState(physics.State):
    """A physics state whose `x` and `xd` have brax's types, and whose fields have MJX's shapes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Array:
        if name == "_impl":
            raise AttributeError(f"MJX's functions cannot take an adapted env's state. {USE_OURS}")
        if name.startswith("_") or name in self._fields:
            value = super().__getattr__(name)
            return value.reshape(*value.shape[:-1], 3, 3) if name in _MATRICES else value
        if can_be_held(name):
            cure = f"Ask for it with adapt(env, fields=[{name!r}])."
        elif name == "contact":
            cure = "For the contact forces on each body, use adapt(env, fields=['cfrc_ext'])."
        else:
            cure = (
                "adapt(env, fields=[...]) can add only the arrays of MjData that a step computes."
            )
        raise MissingFieldError(
            f"This pipeline state has no {name!r}; it has {', '.join(self._fields)}. {cure}",
            name=name,
        )

    @property
    def x(self) -> base.Transform:
        """The links' frames: `pos` `(links, 3)` and `rot` `(links, 4)`."""
        return base.Transform(*super().x)

    @property
    def xd(self) -> base.Motion:
        """The links' velocities: `ang` and `vel`, each `(links, 3)`."""
        return base.Motion(*super().xd)

    def replace(self, **changes: PyTree) -> PipelineState:
        """Return a copy with fields changed. Derived fields catch up at the next step."""
        if "x" in changes or "xd" in changes:
            raise ValueError(
                "x and xd follow from the joints, and cannot be replaced. Replace q and qd, or "
                "call pipeline_init(q, qd) to have x and xd at once."
            )
        for name in changes.keys() & _MATRICES:
            changes[name] = changes[name].reshape(*changes[name].shape[:-2], 9)
        return PipelineState(super().replace(**changes)._fields, self._links)

    def tree_replace(self, changes: Mapping[str, Array]) -> PipelineState:
        """`replace`, with a dict."""
        return self.replace(**changes)


def for_brax(state: physics.State, sys: physics.System) -> PipelineState:
    """Return `state` with every body but the world as a link, as in brax's `sys.link`."""
    mj = sys.mj_model
    bodies, roots = tuple(range(1, mj.nbody)), tuple(mj.body_rootid[1:].tolist())
    return PipelineState(state._fields, sys._model.layout._replace(bodies=bodies, roots=roots))
