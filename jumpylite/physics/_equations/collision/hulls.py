"""The last test before MuJoCo's: is there a plane between the two geoms themselves?

Geoms on neighbouring links are often within each other's boxes for good. The direction that parted
them a timestep ago nearly always still does. If not, a few rounds of GJK look for another.
"""

from jumpylite.physics._compiler.flow import Flow, Memory, Routine
from jumpylite.physics._compiler.numbers import Index, Mask, Number, clip, divide, no, sqrt, where
from jumpylite.physics._compiler.vec import Vec, either, pick, vec
from jumpylite.physics._equations.collision.bounds import Placed, extent
from jumpylite.physics._equations.vectors import Rotation, X, cross, direction

FARTHEST_VERTEX = Routine("farthest vertex", 1, 3)
HIGHEST_POINT = Routine("highest point", 1, 1)
_ROUNDS, _FAR, _SMALL = 12.0, 1e30, 1e-30


def _farthest(flow: Flow, x: Placed, way: Vec, wanted: Mask) -> Vec:
    """The farthest point of a geom along a unit vector, in its own frame and without rounding."""
    corner, oval, mesh = x.hull
    stretched = oval.times(way)
    point = oval.times(stretched) * divide(1.0, sqrt(stretched @ stretched + _SMALL))
    found = flow.sums([point + [where(u < 0.0, -c, c) for u, c in zip(way, corner, strict=True)]])
    for _ in flow.when(wanted := wanted & (mesh > -0.5) & (abs(way @ way - 1.0) < 0.5)):
        for _, _, vertex in flow.call(FARTHEST_VERTEX, wanted, (mesh, *way)):
            found.add(0, vertex)
    return found[0]


def reaches_down(
    flow: Flow, floor: Placed, b: Placed, reach: Number, wanted: Mask, is_rough: bool
) -> Mask:
    """Whether a geom comes down to a plane, or to the highest point under it of a height field."""
    up, reach = b.axes.turn_back(floor.axes.z), reach + b.box.rounding
    height = (b.centre - floor.centre) @ floor.axes.z + up @ _farthest(flow, b, -up, wanted)
    top = flow.sums([vec(0.0)])
    if is_rough:
        ends: list[Number] = []
        for axis in floor.axes[:2]:
            middle = (b.centre + b.axes.turn(b.box.middle) - floor.centre) @ axis
            half = extent(b.box.half, b.axes.turn_back(axis)) + reach
            ends += middle - half, middle + half
        for _, _, highest in flow.call(HIGHEST_POINT, wanted, (floor.geom, *ends)):
            top.add(0, highest)
    return wanted & (height < top[0][0] + reach)


def are_apart(
    flow: Flow, a: Placed, b: Placed, reach: Number, wanted: Mask, ways: Memory, pair: Index
) -> Mask:
    """True only if they are farther apart than `reach`. `ways` has each pair's last direction."""
    apart, turned = a.axes.turn_back(b.centre - a.centre), Rotation(*map(a.axes.turn_back, b.axes))
    reach, simplex = reach + a.box.rounding + b.box.rounding, flow.memory(1, 10)
    for turn in flow.loop(_ROUNDS, (False, wanted)):
        clear, going = turn.state
        way, _ = direction(pick(ways[pair] @ ways[pair] > _SMALL, ways[pair], apart), X)
        new = apart + turned.turn(_farthest(flow, b, -turned.turn_back(way), going))
        new -= _farthest(flow, a, way, going)
        clear |= going & (new @ way > reach)
        for _ in flow.when(going := going & no(clear)):
            before, *flat = pick(turn.number < 0.5, (_FAR, *new, *new, *new), simplex[0])
            nearest, kept = _nearest(new, [Vec(flat[i : i + 3]) for i in (0, 3, 6)])
            gains = going & (nearest @ nearest < before)
            ways[pair] = pick(gains, nearest, ways[pair])
            simplex[0] = vec(where(gains, nearest @ nearest, 0.0), *new, *kept)
        going &= simplex[0][0] > reach * reach
        turn.hand_on((clear, going), going)
    return clear


def _nearest(new: Vec, corners: list[Vec]) -> tuple[Vec, Vec]:
    """The point nearest to zero on the three triangles at `new`, and its other two corners."""
    best: tuple[Number, Vec, Vec] = _FAR, new, vec(*new, *new)
    for x, y in zip(corners, corners[1:] + corners[:1], strict=True):
        u, v = x - new, y - new
        on_edge = new + u * clip(divide(-(new @ u), u @ u + _SMALL), 0.0, 1.0)
        normal = cross(u, v)
        area, s, t = normal @ normal, cross(v, new) @ normal, cross(new, u) @ normal
        within = (s > 0.0) & (t > 0.0) & (s + t < area)
        point = pick(within, normal * divide(normal @ new, area + _SMALL * _SMALL), on_edge)
        best = either(point @ point < best[0], (point @ point, point, vec(*x, *y)), best)
    return best[1:]
