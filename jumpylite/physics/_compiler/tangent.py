"""Forward mode: beside each operation of a graph, the one that gives its tangent."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jumpylite.physics._compiler.graph import Node
from jumpylite.physics._compiler.lanes import Lanes, Region
from jumpylite.physics._compiler.numbers import Number, Numbers
from jumpylite.physics._compiler.operations import BLOCKS, Op
from jumpylite.physics._compiler.slopes import active, slopes
from jumpylite.physics._compiler.vec import total


def tangents(
    graph: Lanes, inputs: Sequence[Node], outputs: Numbers, given: Sequence[Node]
) -> list[Number]:
    """Add to `graph` the tangents of `outputs`, where those of `inputs` are the loads `given`."""
    wanted, seeds = active(inputs, outputs), dict(zip(inputs, given, strict=True))
    found: dict[Number, Number] = {}
    shadow = functools.cache(lambda region: Region(graph, region.rows))

    def write(body: list[Node]) -> None:
        for node in body:
            if node in wanted and node.op in BLOCKS:
                write_block(node)
                continue
            graph.append(node)
            if node in wanted:
                write_tangent(node)

    def write_block(block: Node) -> None:
        body, loops = block.body, block.op is Op.LOOP
        carried = [x for x in block.carried if x in wanted] if loops else []
        graph.append(block)
        with graph.within(block, always_runs=loops):
            twins = [Node(graph, Op.CARRIED, ()) for _ in carried]
            found.update(zip(carried, twins, strict=True))
            write(body)
        for node, twin in zip(carried, twins, strict=True):
            twin.operands = tuple(found.get(x, 0.0) for x in node.operands)
            block.carried.append(twin)

    def write_tangent(node: Node) -> None:
        if node.op is Op.STORE:
            (region, column), (row, value) = node.detail, node.operands
            shadow(region).store(row.operands[1], column, found.get(value, 0.0))
        elif node.op is Op.LOAD:
            region, column = seeds[node].detail if node in seeds else node.detail
            home = region if node in seeds else shadow(region)
            found[node] = home.load(node.operands[0].operands[1], column)
        else:
            parts = slopes(node, lambda x: x)
            found[node] = total(slope(found[x]) for x, slope in parts if x in found)

    write(graph.start_over())
    return [found.get(x, 0.0) for x in outputs]
