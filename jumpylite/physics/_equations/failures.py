"""What can be wrong with a simulation though its numbers are sound."""

from jumpylite.physics._compiler.flow import Flow, Routine
from jumpylite.physics._compiler.lanes import Lanes
from jumpylite.physics._compiler.numbers import Mask

NO_ROOM, MUJOCO_FAILED, RIGID, FEW_ROWS = 1.0, 2.0, 3.0, 4.0
REPORT = Routine("report", 0, 0)  # It takes a cause, and always fails.


def tell(flow: Flow, mask: Mask, cause: float) -> None:
    """In a kernel, report the cause if any of these lanes has it. Call it before `has_failed`."""
    for _ in flow.when(mask) if isinstance(flow, Lanes) else ():
        # A call is compiled only if its result is used, and this count is never positive.
        flow.fail(mask & (flow.call(REPORT, mask, [cause]).count > 0.0), cause)


def has_failed(flow: Flow, is_sound: Mask) -> Mask:
    """Whether a lane has failed. The cause is reported, unless the lane blew up anyway."""
    cause = flow.failure()
    for _ in flow.when(tells := is_sound & (cause > 0.0)):
        # A call is compiled only if its result is used.
        flow.fail(flow.call(REPORT, tells, [cause]).count < 0.0, cause)
    return flow.failure() > 0.0
