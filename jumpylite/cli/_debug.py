"""`jumpylite run --debug`."""

import pdb
import sys
import traceback
from types import TracebackType

import jax
import numpy as np

from jumpylite._util.types import EnvLike, Key, PyTree
from jumpylite.cli._output import print_fields, say
from jumpylite.rollouts import Moment, Policy, find_first

_TRAP = {"invalid": "raise", "divide": "raise", "over": "raise"}


def command(env: EnvLike, policy: Policy, key: Key, num_steps: int) -> int:
    # The search should get as far as a compiled one would, and say nothing on the way.
    with np.errstate(all="ignore"):
        moment = find_first(env, policy, key, num_steps)
    if moment is None:
        print(f"no fault in {num_steps:,} steps")
        return 0
    print_fields({"fault": moment.cause, "step": moment.step, "member": moment.member})
    sys.stdout.flush()
    say(
        "opening pdb before it, in NumPy, with env, state, action and moment. "
        "Type c to run to the first invalid operation, or q to quit."
    )
    try:
        arguments = moment, moment.env, moment.state, moment.action
        if pdb.Pdb(nosigint=True).runcall(_again, *arguments) is not None:  # None if the user quit.
            say(
                "no operation of NumPy or JAX was invalid this time. The fault may come from "
                "inside the physics engine, from a value that was not finite already, or from the "
                "last bit of the compiled run. To see what that run gave, start again and "
                "type p moment.next_state"
            )
    except FloatingPointError as error:
        frames = _up_to_the_users_code(error.__traceback__)
        traceback.print_exception(type(error), error, frames)
        debugger = pdb.Pdb(nosigint=True)
        debugger.reset()
        debugger.interaction(None, frames)
    return 1


def _again(moment: Moment, env: EnvLike, state: PyTree, action: PyTree) -> PyTree:
    # JAX stops at any infinity, even one that is meant, so it looks for them only if it must.
    infinities = jax.debug_infs("inf" in str(moment.cause).split(" is ")[-1])
    with np.errstate(**_TRAP), jax.debug_nans(True), infinities:  # type: ignore[arg-type]
        return moment.repeat()  # For a fault in a step, this is env.step(state, action).


def _up_to_the_users_code(first: TracebackType | None) -> TracebackType | None:
    """Drop the innermost frames that are inside jumpylite, NumPy or JAX, if any others remain."""
    last, entry = None, first
    while entry:
        package = entry.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("jumpylite", "numpy", "jax", "jaxlib", "bdb"):
            last = entry
        entry = entry.tb_next
    if last:
        last.tb_next = None
    return first
