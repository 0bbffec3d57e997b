"""Finding the step at which a compiled run goes wrong, and handing its steps to NumPy."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jumpylite as jp
from jumpylite._core import is_jax, is_tracer
from jumpylite._env import ownership, stack
from jumpylite._env.description import describe
from jumpylite._env.states import info_of, physics_of, with_info, without_info
from jumpylite._util.checks import positive_int
from jumpylite._util.types import Array, ArrayLike, Arrays, EnvLike, Key, PyTree, Shape
from jumpylite._xla.compiled import Compiled, Pace
from jumpylite.protocol import State
from jumpylite.rollouts._collection import faults, members, noted
from jumpylite.rollouts._collection.scan import Loop, begin, blank, in_one_mode
from jumpylite.rollouts._policies.policy import Policy, PolicyLike, act

Condition = Callable[[State], ArrayLike]
Functions = tuple[Policy, Condition | None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Moment:
    """One step of one env, in NumPy. `env.step(state, action)` takes it again.

    Attributes:
        step: its index on the time axis of a rollout with the same key.
        member: the env's index in the batch; 0 for a single env.
        cause: what went wrong, such as `"obs['imu'][2] is nan"`, or None if nothing did. Of
            several faults it names the first of: the action, a divergence, `obs`, `reward`, `done`,
            `metrics` and the rest. `next_state` shows all that no reset has replaced.
        env: this env alone, with its wrappers and its own model.
        state: its state before the step.
        action: the action that it got.
        next_state: the state that the step gave in the run itself.
    """

    step: int
    member: int
    cause: str | None
    env: Any
    state: State
    action: PyTree
    next_state: State
    _call: functools.partial

    @property
    def pipeline_state(self) -> PyTree:
        """The physics before the step, so that `env.render` takes a moment or a list of them."""
        return physics_of(self.state)

    def repeat(self) -> PyTree:
        """Repeat in NumPy the call in which `cause` arose, and return its result.

        That is the step, unless the fault came from the run's first reset or from the policy.
        The policy gets the whole batch's observations, and the same noise as before.
        """
        return self._call()

    def __repr__(self) -> str:
        cause = f": {self.cause}" if self.cause else ""
        return f"Moment(step {self.step} of env {self.member}{cause})"


def find_first(
    env: EnvLike, policy: PolicyLike, key: Key, num_steps: int, when: Condition | None = None
) -> Moment | None:
    """Take the steps of `rollout` until some env goes wrong, and return that moment, or None.

    An env goes wrong if its physics diverges, or if a value in its state or from the policy is
    not finite. An infinity in a place where a reset has put one is no fault. No history is kept.
    The search looks after each whole step and just before an auto-reset, so with `action_repeat` it
    misses a NaN that is gone by the last repeat. It takes up to an eighth of `num_steps` twice.

    Args:
        env: as for `rollout`.
        policy: as for `rollout`.
        key: as for `rollout`. A JAX key compiles the search.
        num_steps: the most steps to take.
        when: also stop at the step that leads to a state of which `when(state)` is true. It gets
            the state of one env. When an episode ends, that state has the next episode's `obs` and
            physics, so look for a fall in `state.info['final_obs']`. It is compiled with the
            step: as under `jax.jit`, later changes to what it closes over have no effect.
    """
    num_steps = positive_int("num_steps", num_steps)
    if when is not None and not callable(when):
        raise TypeError(f"when must be a function of one env's state, got {when!r}.")
    run = _Run(env, policy, key, when)
    pace = Pace(run.size)
    suspect = run.advance(1)
    found = run.first_moment(at_start=True) or (run.first_moment() if suspect else None)
    # The call that meets a fault is made twice, so none may be a large part of the whole.
    most = 1 + num_steps // 8 if run.is_compiled else 1
    while not found and run.steps < num_steps:
        with pace.call(min(num_steps - run.steps, most)) as count:
            suspect = run.advance(count)
        found = run.first_moment() if suspect else None
    return found


def replay(
    env: EnvLike, policy: PolicyLike, key: Key, num_steps: int, *, member: int = 0
) -> Iterator[Moment]:
    """Yield each step that one env takes in `rollout(env, policy, key, num_steps)`.

    The whole batch runs again, and each `Moment` is copied from that run, so nothing drifts.
    """
    num_steps = positive_int("num_steps", num_steps)
    run = _Run(env, policy, key, None)
    if np.ndim(member) or np.asarray(member).dtype.kind not in "iu" or not 0 <= member < run.size:
        raise ValueError(f"member must be a whole number from 0 to {run.size - 1}, got {member!r}.")

    def moments(member: int) -> Iterator[Moment]:
        for step in range(num_steps):
            run.advance(1)
            yield run.moment(member, at_start=not step and bool(run.cause(member, True)))

    return moments(int(member))


class _Step(NamedTuple):
    """What one step of the whole batch made, or what the first reset did."""

    state: State
    memory: PyTree
    action: PyTree = None
    extras: PyTree = None

    def values(self, env: EnvLike) -> Arrays:
        """The arrays to look at."""
        state = without_info(self.state, faults.totals(env))
        return faults.fields(state, action=self.action, memory=self.memory, extras=self.extras)


class _Run:
    """A rollout that keeps only its last step. `at_start` asks about the first reset instead."""

    def __init__(self, env: EnvLike, policy: PolicyLike, key: Key, when: Condition | None) -> None:
        self._policy, self._key = in_one_mode(env, policy, key)
        if any(map(is_tracer, jax.tree.leaves((self._policy, self._key)))):
            raise TypeError(
                "find_first and replay return NumPy values, so they can't be traced by jit, vmap "
                "or grad. They compile on their own: call them outside the transformation."
            )
        self.is_compiled = is_jax(self._key)
        prepare: Any = Compiled if self.is_compiled else functools.partial
        self._before = self._after = start = prepare(_begin, env, self._policy)(self._key)
        # Beside the policy, the condition chooses the compiled code and is freed with it.
        functions = self._policy, when and jax.tree_util.Partial(when)
        self._search = prepare(_search, env, functions)
        self._holds = when and prepare(_holds, env, functions)
        self._env = env
        self._batch: Shape = np.shape(start.state.done)
        self._resets_itself = bool(describe(env).auto_resets)
        self._shared = tuple(f"info[{name!r}]" for name in ownership.shared_keys(env, start.state))
        everyone = np.ones(self._batch, bool)
        self._bounds = faults.with_sentinels({}, self._values(at_start=True), everyone)
        self._alone: dict[int, tuple[EnvLike, Key] | None] = {}
        self.size, self.steps = math.prod(self._batch), 0

    def _values(self, at_start: bool = False) -> Arrays:
        """Those of the last step, with a row for each env of what the batch shares."""
        values: PyTree = (self._before if at_start else self._after).values(self._env)
        for name in [name for name in values if name.startswith(self._shared)]:
            values[name] = np.broadcast_to(values[name], self._batch + values[name].shape)
        return values

    def advance(self, count: int) -> bool:
        """Take `count` steps, or stop after one that may have a fault. Returns whether one did."""
        # `_before` is the start of the call, so it is the last step's own only if `count` is 1.
        self._before = start = _Step(self._after.state, self._after.memory)
        numbers = np.uint32(self.steps % 2**32), np.uint32(count)
        taken, suspect, last = self._search(self._key, start, self._bounds, *numbers)
        if suspect and int(taken) > 1:
            # Keeping the state before each step would cost more than coming back for this one.
            del start, last
            return self.advance(int(taken) - 1) or self.advance(1)
        self._after = last
        self.steps += int(taken)
        if suspect and self._resets_itself:
            values = {k: x for k, x in self._values().items() if faults.is_from_reset(k)}
            fresh = np.asarray(last.state.done) != 0
            self._bounds = faults.with_sentinels(self._bounds, values, fresh)
        return bool(suspect)

    def first_moment(self, at_start: bool = False) -> Moment | None:
        """The last step of the first env that has a fault or meets the condition."""
        found = faults.members_at_fault(self._values(at_start), self._bounds, self._batch)
        if self._holds:
            state = (self._before if at_start else self._after).state
            found |= np.asarray(self._holds(state)).ravel()
        return self.moment(int(found.argmax()), at_start, True) if found.any() else None

    def cause(self, member: int, at_start: bool) -> tuple[str, str] | None:
        """The field that has a fault in this env's last step, and a sentence about it."""
        return faults.first_fault(self._values(at_start), self._bounds, self._batch, member)

    def moment(self, member: int, at_start: bool, found: bool = False) -> Moment:
        """This env's last step. If it was `found` and has no fault, it met the condition."""
        actions = self._after.action
        states = noted.plain(self._env, noted.unwatched(self._before.state))
        state = members.state_of(self._env, states, member)
        next_state = members.state_of(self._env, noted.unwatched(self._after.state), member)
        action = members.take(actions, self._batch, member)
        if member not in self._alone:
            self._alone[member] = members.alone(self._env, states, self._key, member)
        env, key = self._alone[member] or (
            members.AmongOthers(self._env, member, states, actions),
            jp.to_numpy(self._key),
        )
        name, cause = self.cause(member, at_start) or ("", "when(state) holds" if found else None)
        call = functools.partial(stack.stepper(env), state, action)
        if name.startswith(faults.POLICY_FIELDS):
            call = self._decision()
        elif at_start:
            cause, call = f"{cause} after the first reset", functools.partial(env.reset, key)
        elif name and self._resets_itself and next_state.done and faults.is_from_reset(name):
            cause = f"{cause} after the reset that ends this step"
        return Moment(self.steps - 1, member, cause, env, state, action, next_state, call)

    def _decision(self) -> functools.partial:
        """The policy's last call, in NumPy. It saw the whole batch."""
        loop = Loop(self._env, self._policy, self._key, self._batch)
        _, noise = loop.randomness(np.uint32((self.steps - 1) % 2**32))
        state, memory, *_ = self._before
        policy, memory, obs, noise = jp.to_numpy((self._policy, memory, state.obs, noise))
        return functools.partial(act, policy, memory, obs, noise, self._batch)


def _begin(env: EnvLike, policy: Policy, key: Key) -> _Step:
    state, memory = begin(env, policy, key)
    ownership.refuse_undeclared(ownership.undeclared_keys(env, state, key))
    return _Step(noted.watched(env, state), memory)


def _search(
    env: EnvLike,
    functions: Functions,
    key: Key,
    start: _Step,
    bounds: faults.Bounds,
    first_step: Array,
    count: Array,
) -> tuple[Array, Array, _Step]:
    """Step until one is suspect. Returns the number of steps, whether one was, and the last."""
    policy, when = functions
    loop = Loop(noted.watching(env), policy, key, np.shape(start.state.done))

    def step(state: State, memory: PyTree, noise: PyTree) -> tuple[Array, _Step]:
        state, memory, record = loop.step(state, memory, noise)
        last = _Step(state, memory, record["action"], record["extras"])
        suspect = faults.any_fault(last.values(env), bounds)
        return suspect | _holds(env, functions, state).any() if when else suspect, last

    first = start.state, start.memory, loop.randomness(first_step)[1]
    if not is_jax(key):  # NumPy gains nothing from longer calls, so its `count` is always 1.
        return count, *step(*first)
    step = jax.jit(step)  # So that its shapes and the loop share one trace.
    _, shapes = jax.eval_shape(step, *first)

    def body(carry: tuple[Array, _Step], index: Array, _: Key, noise: PyTree) -> PyTree:
        return step(carry[1].state, carry[1].memory, noise)

    carry = np.False_, start._replace(action=blank(shapes.action), extras=blank(shapes.extras))
    taken, (suspect, last) = loop.repeat(body, carry, first_step, count, stop=lambda x: x[0])
    return taken, suspect, last


def _holds(env: EnvLike, functions: Functions, state: State) -> Array:
    """For each env, whether the user's condition is true of its state."""
    when: Any = functions[1]
    if batch := np.shape(state.done):
        shared = info_of(state, ownership.shared_keys(env, state))
        rows = without_info(state, shared)
        axes = jax.tree.map(lambda x: 0 if np.shape(x)[:1] == batch[:1] else None, rows)
        return jp.vmap(lambda row: _holds(env, functions, with_info(row, shared)), (axes,))(rows)
    result = when(state)
    if result is None or np.size(result) != 1:
        got = "None" if result is None else f"the shape {np.shape(result)}"
        raise ValueError(
            f"when(state) must give one truth value for one env's state, got {got}. Return it, "
            "and reduce an array with jp.any or jp.all."
        )
    return jp.asarray(result).reshape(()) != 0
