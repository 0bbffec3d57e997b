"""Carrying out a graph as JAX operations on scalars, which JAX can differentiate to any order."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Mapping, MutableMapping, Sequence

import jax
import jax.numpy as jnp

from jumpylite._core.leaves import settle
from jumpylite.physics._compiler.graph import Graph, Node, around
from jumpylite.physics._compiler.operations import Op

_OPERATIONS: dict[Op, Callable[..., jax.Array]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
    Op.LESS: operator.lt,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.WHERE: jnp.where,
    Op.MIN: jnp.minimum,
    Op.MAX: jnp.maximum,
    Op.ABS: jnp.abs,
    Op.SQRT: jnp.sqrt,
    Op.POW: jnp.power,
    Op.SIN: jnp.sin,
    Op.COS: jnp.cos,
}
# A loop that may end early and has at most so many rounds is quicker to run in full.
_FEW_ROUNDS = 4
Values = MutableMapping[Node, jax.Array]


def evaluate(graph: Graph, inputs: Mapping[Node, jax.Array], results: Sequence) -> list[jax.Array]:
    """The values of `results`, given those of the input nodes."""
    interpreter = _Interpreter(graph, results, list(inputs.values()))
    values = dict(inputs)
    interpreter.run(graph.body, values)
    return [interpreter.typed(values, result) for result in results]


class _Interpreter:
    def __init__(self, graph: Graph, results: Sequence, like: list[jax.Array]) -> None:
        self.like, self.live = like, graph.needed(results, lambda node: ())
        # For each loop, the nodes in it that are used after it.
        self.leaving: dict[Node, dict[Node, None]] = collections.defaultdict(dict)
        uses: list[tuple[Node | None, Node]] = [(None, x) for x in results]
        for node in sorted(self.live, key=lambda node: node.id):
            uses += [(node if node.op is Op.LOOP else node.inside, x) for x in node.operands]
        for place, used in (use for use in uses if type(use[1]) is Node):
            for loop in set(around(used.inside)) - set(around(place)):
                self.leaving[loop][used] = None

    def typed(self, values: Values, x: Node | float) -> jax.Array:
        is_mask = x.kind == "mask" if isinstance(x, Node) else isinstance(x, bool)
        return jnp.asarray(
            values[x] if isinstance(x, Node) else x, bool if is_mask else self.like[0].dtype
        )

    def run(self, body: list[Node], values: Values) -> None:
        for node in body:
            if node.op is Op.LOOP and node in self.live:
                self._loop(node, values)
            elif node in self.live and node not in values:
                operands = (values[x] if type(x) is Node else x for x in node.operands)
                values[node] = _OPERATIONS[node.op](*operands)

    def _loop(self, loop: Node, outer: Values) -> None:
        carried, leaving = [x for x in loop.carried if x in self.live], list(self.leaving[loop])

        def one_round(state: list[jax.Array], seen: Values) -> tuple[list[jax.Array], Values]:
            values = {**seen, **dict(zip(carried, state, strict=True))}
            self.run(loop.body, values)
            return settle([self.typed(values, x.operands[1]) for x in carried], self.like), values

        start = settle([self.typed(outer, x.operands[0]) for x in carried], self.like)
        if loop.operands[0] is True or loop.detail <= _FEW_ROUNDS:

            def scanned(carry: tuple, _: None) -> tuple[tuple, None]:
                state, values = one_round(carry[0], outer)
                return (state, settle([self.typed(values, x) for x in leaving], self.like)), None

            blank = [self.typed(outer, False if x.kind == "mask" else 0.0) for x in leaving]
            carry = start, settle(blank, self.like)
            (_, left), _ = jax.lax.scan(scanned, carry, length=int(loop.detail))
            outer.update(zip(leaving, left, strict=True))
            return

        # An iteration to a fixed point. Its last round, done over again, carries the derivatives.
        frozen = {node: jax.lax.stop_gradient(value) for node, value in outer.items()}

        def iterate(carry: tuple) -> tuple:
            state, values = one_round(carry[0], frozen)
            again = jnp.logical_and(*(self.typed(values, x) for x in loop.operands))
            kept = [jnp.where(again, new, old) for new, old in zip(state, carry[0], strict=True)]
            return kept, settle(again, self.like)

        carry = jax.lax.stop_gradient(start), settle(jnp.array(True), self.like)
        state, _ = jax.lax.while_loop(lambda carry: carry[1], iterate, carry)
        _, values = one_round(state, outer)
        outer.update({node: values[node] for node in leaving})
