"""What both modes of differentiation share: each operation's slopes, and which ones matter."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from jumpylite.physics._compiler.graph import Node, around
from jumpylite.physics._compiler.lanes import Lanes
from jumpylite.physics._compiler.numbers import Number, cosine, divide, power, sine, where
from jumpylite.physics._compiler.operations import Op
from jumpylite.physics._compiler.vec import Vec

# A product with a partial derivative. It is its own transpose, and so serves both modes.
Slope = Callable[[Number], Number]


class Differentiable(Lanes):
    """A graph that is to be differentiated."""

    differentiates = True

    def held(self, values: Iterable[Number]) -> Vec:
        return Vec(self._copy(x, 0.0) if type(x) is Node else x for x in values)

    def with_slopes_of(self, values: Vec, stand_in: Callable[[], Vec]) -> Vec:
        return Vec(map(self._copy, values, stand_in()))

    def shared(self, op: Op, *operands: Any) -> Any:
        if op in (Op.SIN, Op.COS):  # Their polynomials round a number, which has no slope.
            (x,) = operands
            sin, cos = self.held((sine(x, self.narrow), cosine(x, self.narrow)))
            return self._copy(sin, x * cos) if op is Op.SIN else self._copy(cos, x * -sin)
        if op in (Op.MIN, Op.MAX):  # In a tie each counts by half, as in JAX.
            x, y = operands
            below, above = (1.0, 0.0) if op is Op.MIN else (0.0, 1.0)
            share = where(x < y, below, where(y < x, above, 0.5))
            return self._copy(super().shared(op, x, y), x * share + y * (1.0 - share))
        return super().shared(op, *operands)

    def _copy(self, value: Number, stand_in: Number) -> Node:
        if (key := (Op.COPY, value, stand_in)) not in self._known:
            self._known[key] = self.node(Op.COPY, value, detail=stand_in)
        return self._known[key]


def slopes(node: Node, value: Callable[[Any], Any]) -> list[tuple[Number, Slope]]:
    """Each operand of an arithmetic operation, with its slope.

    `value` fetches the value of a node, and is called only for the slopes that are used.
    """
    operation: tuple = node.op, *node.operands
    match operation:
        case Op.COPY, _:
            return [(node.detail, _same)]
        case Op.ADD, x, y:
            return [(x, _same), (y, _same)]
        case Op.SUB, x, y:
            return [(x, _same), (y, lambda d: -d)]
        case Op.NEG, x:
            return [(x, lambda d: -d)]
        case ((Op.MUL | Op.FMA), x, y, *added):
            products = [(x, lambda d: d * value(y)), (y, lambda d: d * value(x))]
            return [*products, *((z, _same) for z in added)]
        case Op.WHERE, mask, x, y:
            return [
                (x, lambda d: where(value(mask), d, 0.0)),
                (y, lambda d: where(value(mask), 0.0, d)),
            ]
        case Op.ABS, x:
            return [(x, lambda d: where(value(x) < 0.0, -d, where(value(x) > 0.0, d, 0.0)))]
        case Op.DIV, 1.0, y:
            return [(y, lambda d: -d * value(node) * value(node))]
        case Op.DIV, x, y:
            return [
                (x, lambda d: divide(d, value(y))),
                (y, lambda d: -divide(d, value(y)) * value(node)),
            ]
        case Op.SQRT, x:  # Its slope at zero is taken for zero, which keeps the others finite.
            return [(x, lambda d: where(value(node) > 0.0, divide(d * 0.5, value(node)), 0.0))]
        case Op.POW, x, y:
            return [
                (x, lambda d: d * value(y) * power(value(x), value(y) - 1.0)),
                (y, lambda d: d * value(node) * _log(node, value(x))),
            ]
    raise NotImplementedError(f"The operation {node.op.name} has no derivative.")


def _same(change: Number) -> Number:
    return change


def _log(node: Node, x: Number) -> Number:
    return node.graph.shared(Op.LOG, where(x > 0.0, x, 1.0))


def active(inputs: Iterable[Node], outputs: Iterable[Number]) -> set[Hashable]:
    """All that lies on a way from `inputs` to `outputs` along which a derivative passes.

    That is nodes, the blocks that they are in, and the `detail` of columns of memory.
    """
    users: dict[Hashable, list[Hashable]] = collections.defaultdict(list)
    waiting: list[Hashable] = [x for x in outputs if type(x) is Node]
    useful = set(waiting)
    while waiting:
        for source in _sources(user := waiting.pop()):
            users[source].append(user)
            if source not in useful:
                useful.add(source)
                waiting.append(source)
    found: set[Hashable] = set()
    waiting = [x for x in inputs if x in useful]
    while waiting:
        if (item := waiting.pop()) not in found:
            found.add(item)
            waiting += users[item]
    for region, column in [item for item in found if type(item) is tuple]:
        # A store of a constant counts too, since it ends the derivative of what was there before.
        found.update(region.stores.get(column, ()))
    for block in {item.inside for item in found if type(item) is Node}:
        found.update(around(block))
    return found


def _sources(item: Any) -> Iterator[Hashable]:
    if type(item) is tuple:
        region, column = item
        operands = [store.operands[1] for store in region.stores.get(column, ())]
    elif item.op is Op.LOAD:
        yield item.detail
        return
    else:
        operands = [item.detail] if item.op is Op.COPY else item.operands
    yield from (x for x in operands if type(x) is Node and x.kind == "number")
