"""Writing a graph as LLVM's intermediate language, with no instruction of any one processor."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from jumpylite.physics._compiler.cursors import addresses, hidden
from jumpylite.physics._compiler.graph import Kind, Node, kind_of
from jumpylite.physics._compiler.lanes import Frames, Lanes, Region, Zeroed
from jumpylite.physics._compiler.operations import Op
from jumpylite.physics._compiler.order import by_first_use, interleaved
from jumpylite.physics._compiler.parts import Parts, Run
from jumpylite.physics._compiler.registers import Registers, Value
from jumpylite.physics._compiler.target import DOUBLE, Real, Target

_INSTRUCTIONS = {
    Op.ADD: "fadd {V} {0}, {1}",
    Op.SUB: "fsub {V} {0}, {1}",
    Op.MUL: "fmul {V} {0}, {1}",
    Op.DIV: "fdiv {V} {0}, {1}",
    Op.NEG: "fneg {V} {0}",
    Op.LESS: "fcmp olt {V} {0}, {1}",
    Op.AND: "and {M} {0}, {1}",
    Op.OR: "or {M} {0}, {1}",
    Op.XOR: "xor {M} {0}, {1}",
    Op.WHERE: "select {M} {0}, {V} {1}, {V} {2}",
    Op.FMA: "call {V} @llvm.fmuladd.{S}({V} {0}, {V} {1}, {V} {2})",
    Op.ABS: "call {V} @llvm.fabs.{S}({V} {0})",
    Op.SQRT: "call {V} @llvm.sqrt.{S}({V} {0})",
    Op.POW: "call {V} @llvm.pow.{S}({V} {0}, {V} {1})",
    Op.LOG: "call {V} @llvm.log.{S}({V} {0})",
    Op.COPY: "bitcast {V} {0} to {V}",
    Op.NEXT: "add i64 {0}, {1}",
}
_INTRINSICS = {"fmuladd": 3, "fabs": 1, "sqrt": 1, "pow": 2, "log": 1}
_OF_A_KERNEL = "ptr noalias %workspace, ptr noalias %tape, i64 %room, ptr %routines"
_OF_A_PART = "ptr noalias %workspace, ptr %routines"
# Up to so many operations, the processor keeps a kernel decoded, and its bytes do not matter.
_SHORT = 2000


class Function:
    """The text of `i64 @kernel(ptr workspace, ptr tape, i64 room, ptr routines)`.

    The workspace is a run of slots with a number for each lane. It begins with the columns of
    `inputs`, those of `outputs`, and the homes. The tape has `room` such slots, and none in the
    first call on a workspace. The result is 0, or else the room with which to call it again.

    Attributes:
        texts: a module with this function, and one for each of the parts that it calls.
        slots: how many of them it needs.
        operations: how many it has.
        routines: the names of those that it calls, in the order of the addresses in `routines`.
    """

    def __init__(
        self, graph: Lanes, target: Target, inputs: tuple[Region, int], outputs: tuple[Region, int]
    ) -> None:
        self._target, self._lines, self._label = target, list[str](), "entry"
        self._types = {"number": target.vector, "mask": target.mask, "index": "i64"}
        self._wide_mask = f"<{target.lanes} x i{8 * target.number.size}>"
        names = {"V": target.vector, "M": target.mask, "S": target.suffix}
        self._instructions = {
            op: text.format("{0}", "{1}", "{2}", **names) for op, text in _INSTRUCTIONS.items()
        }
        self._constants: dict[tuple, str] = {}
        results = [node for stores in outputs[0].stores.values() for node in stores]
        self._live = graph.needed(results, _stores_behind)

        self._columns = {region: {i: i for i in range(size)} for region, size in (inputs, outputs)}
        for region, column in (
            node.detail for node in sorted(self._live, key=_id) if node.op is Op.LOAD
        ):
            columns = self._columns.setdefault(region, {})
            columns.setdefault(column, len(columns))
        for node in sorted((x for x in self._live if x.op is Op.PUSH), key=_id):
            # A row that nothing is read from still tells that its branch was taken.
            self._columns.setdefault(node.detail, {0: 0})
        frames = [len(x) for region, x in self._columns.items() if type(region) is Frames]
        self._taped, self.operations = bool(frames), len(self._live)
        # Reverse mode has its values on the tape already, and is left to LLVM.
        self._is_long = self.operations > _SHORT and not self._taped
        bodies = by_first_use(graph.body, self._live)
        self._bodies: Mapping[Node | None, Sequence[Node | Run]] = bodies
        if self._is_long:
            bodies = {block: interleaved(body, self._live) for block, body in bodies.items()}
            self._bodies = Parts(bodies, self._live).bodies
        self._plan = Registers(self._bodies if self._is_long else {}, self._live, target.registers)

        self._starts, self._first_home = (
            {inputs[0]: 0, outputs[0]: inputs[1]},
            inputs[1] + outputs[1],
        )
        self.slots = self._first_home + max(self._plan.homes.values(), default=-1) + 1
        self._tables: list[str] = []
        for region, columns in list(self._columns.items())[2:]:
            if region.constants is None:
                self._starts[region] = self.slots
                self.slots += region.rows * len(columns)
            else:
                self._starts[region] = len(self._tables)
                constants = [region.constants[i] for i in columns]
                self._tables.append(_table(len(self._tables), constants, target.number))

        self.routines: list[str] = []
        self._set_aside: dict[object, str] = {}
        self._opening: list[str] = []  # The lines that each function starts with.
        for node in sorted((x for x in self._live if x.op in (Op.FIRST, Op.CALL)), key=_id):
            self._make_room(node)

        self.texts: list[str] = []
        self._fetched: dict[Value, str] = {}  # The latest name of each value that has had several.
        self._places: dict[int, tuple[str, str, int]] = {}  # By line: addresses yet to be written.
        self._pool: dict[float, int] = {}  # The constants that this module fetches.
        if frames:
            self._open_tape(max(frames))
        self._write(self._bodies[None])
        known = [f"declare void @part{i}({_OF_A_PART})" for i in range(len(self.texts))]
        known += [f"@wanted = private global i64 {2 * sum(frames)}"] * self._taped
        self.texts.append(self._module(f"i64 @kernel({_OF_A_KERNEL})", "i64 0", known))

    def _module(self, signature: str, result: str, known: Iterable[str] = ()) -> str:
        """The lines that were written, as a function with all that it needs."""
        self._end_stretch()
        target, lines = self._target, [*self._opening, *self._lines]
        vector = target.vector
        if self._pool:
            listed = ", ".join(f"{vector} {self._literal(x)}" for x in self._pool)
            known = *known, f"@pool = private constant [{len(self._pool)} x {vector}] [{listed}]"
            lines.insert(0, hidden("%pool", "@pool"))
        body = "\n".join(lines)
        # Left to itself, LLVM spills vectors to addresses that straddle cache lines.
        wide = f"alignstack={target.slot_size} {target.full_width}"
        lines = [
            *(self._tables[int(i)] for i in dict.fromkeys(re.findall(r"@table(\d+),", body))),
            *known,
            *(
                f"declare {vector} @llvm.{name}.{target.suffix}({', '.join([vector] * count)})"
                for name, count in _INTRINSICS.items()
            ),
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
            "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
            f"define {signature} #0 {{\nentry:\n{body}\nret {result} }}",
            f"attributes #0 = {{ nounwind {wide} }}",
        ]
        return "\n".join(lines)

    def _make_room(self, node: Node) -> None:
        """Set bytes of the workspace aside: a flag for each row, or the words of a call."""
        calls, name = node.op is Op.CALL, f"%aside{node.id}"
        if (owner := node if calls else node.detail) in self._set_aside:
            return
        lanes = self._target.lanes
        size = 8 * (lanes * _words(node) + len(node.operands)) if calls else node.detail.rows
        self._set_aside[owner] = name
        self._opening.append(
            f"{name} = getelementptr {self._target.vector}, ptr %workspace, i64 {self.slots}"
        )
        self.slots += -(-size // self._target.slot_size)
        if not calls:
            self._lines.append(f"call void @llvm.memset.p0.i64(ptr {name}, i8 0, i64 {size}, i1 0)")
        elif node.detail.name not in self.routines:
            self.routines.append(node.detail.name)

    def _name(self, value: Node | float | str) -> str:
        if isinstance(value, Node):
            return self._fetched.get(value) or f"%v{value.id}"
        if isinstance(value, str):
            return value
        if isinstance(value, float) and value in self._fetched:
            return self._fetched[value]
        return self._literal(value)

    def _literal(self, value: float) -> str:
        kind = kind_of(value)
        if (text := self._constants.get((kind, value))) is None:
            real = self._target.number
            one = (
                f"i1 {str(value).lower()}"
                if kind == "mask"
                else f"{real.name} {real.literal(value)}"
            )
            text = str(value) if kind == "index" else f"<{', '.join([one] * self._target.lanes)}>"
            self._constants[kind, value] = text
        return text

    def _write(self, body: Iterable[Node | Run]) -> None:
        plan = self._plan
        for node in body:
            if isinstance(node, list):
                self._part(node)
            elif node in plan.redone:
                continue
            elif node in self._live or (node.op is Op.TURN_BACK and self._taped):
                self._fetch(plan.before.get(node, ()))
                self._operation(node, f"%v{node.id}")
                self._keep(node)

    def _operation(self, node: Node, name: str) -> None:
        if text := self._instructions.get(node.op):
            self._lines.append(f"{name} = {text.format(*map(self._name, node.operands))}")
        else:
            _WRITERS[node.op](self, node, name)

    def _part(self, run: Run) -> None:
        """Write a function of its own, and a call of it."""
        self._end_stretch()
        outer = self._lines, self._label, self._pool
        self._lines, self._label, self._pool = [], "entry", {}
        self._write(run)
        signature = f"void @part{len(self.texts)}({_OF_A_PART})"
        self.texts.append(self._module(signature, "void"))
        self._lines, self._label, self._pool = outer
        self._lines.append(f"call {signature}")

    def _slot_at(self, name: str, base: str, offset: int) -> str:
        """An address, whose instruction is left for the end of this stretch."""
        self._places[len(self._lines)] = f"{name}.at", base, offset
        self._lines.append("")
        return f"{name}.at"

    def _end_stretch(self) -> None:
        target, places = self._target, list(self._places.values())
        reach = target.reach if self._is_long else 0
        for line, text in zip(self._places, addresses(places, target.vector, reach), strict=True):
            self._lines[line] = text
        self._places.clear()

    def _home(self, node: Node, name: str) -> str:
        slot = self._first_home + self._plan.homes[node]
        return f"ptr {self._slot_at(f'{name}.home', '%workspace', slot)}"

    def _keep(self, node: Node) -> None:
        """Store a new value if it has a home. Volatile, or LLVM spends long on moving the store."""
        if node not in self._plan.homes:
            return
        name = f"%v{node.id}"
        kind, stored = self._types[node.kind], name
        if node.kind == "mask":  # As wide as the numbers, since packing it into bits takes time.
            kind, stored = self._wide_mask, f"{name}.wide"
            self._lines.append(f"{stored} = sext {self._target.mask} {name} to {kind}")
        self._lines.append(f"store volatile {kind} {stored}, {self._home(node, name)}")

    def _fetch(self, values: Iterable[Value]) -> None:
        for x in values:
            name = f"%anew{len(self._lines)}"
            if not isinstance(x, Node):
                self._load_constant(x, name)
            else:
                (self._operation if x in self._plan.redone else self._load_from_home)(x, name)
            self._fetched[x] = name

    def _load_constant(self, value: float, name: str) -> None:
        address = self._slot_at(name, "%pool", self._pool.setdefault(value, len(self._pool)))
        self._lines.append(f"{name} = load volatile {self._target.vector}, ptr {address}")

    def _load_from_home(self, node: Node, name: str) -> None:
        """Volatile, or LLVM would merge it with an earlier load, and spill that value again."""
        home, wide = self._home(node, name), self._wide_mask
        if node.kind == "mask":
            self._lines.append(f"{name}.wide = load volatile {wide}, {home}")
            self._lines.append(f"{name} = icmp slt {wide} {name}.wide, zeroinitializer")
        else:
            self._lines.append(f"{name} = load volatile {self._types[node.kind]}, {home}")

    def _begin(self, label: str) -> None:
        self._end_stretch()
        self._label = label.removeprefix("%")
        self._lines.append(f"{self._label}:")

    def _any(self, mask: Node | bool, name: str) -> list[str]:
        bits = f"i{self._target.lanes}"
        return [
            f"{name}.bits = bitcast {self._target.mask} {self._name(mask)} to {bits}",
            f"{name} = icmp ne {bits} {name}.bits, 0",
        ]

    def _block(
        self,
        node: Node,
        enters: list[str],
        again: Callable[[], list[str]],
        handed_in: dict[Node, Sequence],
    ) -> None:
        """Write a branch or a loop, where `%v7` is the name of `node`.

        Args:
            enters: the instructions that set `%v7.enters`. With none, the body always runs.
            again: gives those that set `%v7` if it is to run again. With none, it runs once.
            handed_in: the first value of each such node, and its later one if it has one.
        """
        name, before = f"%v{node.id}", f"%{self._label}"
        ways = f"label {name}.body, label {name}.end"
        sources = {x: f"[{self._name(values[0])}, {before}]" for x, values in handed_in.items()}
        self._lines += (
            *enters,
            f"br i1 {name}.enters, {ways}" if enters else f"br label {name}.body",
        )
        self._begin(f"{name}.body")
        start = len(self._lines)
        self._lines += [""] * len(handed_in)  # The names of their later values are not known yet.
        for x in handed_in:
            self._keep(x)
        self._write(x for x in self._bodies[node] if type(x) is list or x not in handed_in)
        self._fetch(self._plan.at_end.get(node, ()))
        for line, (x, (_, *later)) in enumerate(handed_in.items(), start):
            sources[x] += "".join(f", [{self._name(y)}, {name}.again]" for y in later)
            self._lines[line] = f"%v{x.id} = phi {self._types[x.kind]} {sources[x]}"
        test = again()
        self._lines.append(f"br label {name}.{'again' if test else 'end'}")
        if test:
            self._begin(f"{name}.again")
            self._lines += *test, f"br i1 {name}, {ways}"
        self._begin(f"{name}.end")

    def _when(self, node: Node, name: str) -> None:
        self._block(node, self._any(node.operands[0], f"{name}.enters"), list, {})

    def _loop(self, node: Node, name: str) -> None:
        def again() -> list[str]:
            wanted, allowed = (self._any(x, f"{name}.{i}") for i, x in enumerate(node.operands))
            return [*wanted, *allowed, f"{name} = and i1 {name}.0, {name}.1"]

        self._block(node, [], again, {x: x.operands for x in node.carried if x in self._live})

    def _each(self, node: Node, name: str) -> None:
        count, position, later = self._name(node.operands[0]), node.body[0], f"{name}.next"
        enters = [f"{name}.enters = icmp ne i64 {count}, 0"]
        again = [f"{later} = add i64 %v{position.id}, 1", f"{name} = icmp ne i64 {later}, {count}"]
        self._block(node, enters, lambda: again, {position: [0, later]})

    def _open_tape(self, largest: int) -> None:
        """On a new workspace, clear what must be zero, and ask for what the last call needed."""
        size = self._target.slot_size
        self._lines += (
            "%top = alloca i64",
            "store i64 1, ptr %top",
            f"%limit = sub i64 %room, {largest}",
            "%is.new = icmp eq i64 %room, 0",
            "br i1 %is.new, label %new, label %ready",
            "new:",
        )
        for region, columns in self._columns.items():
            if type(region) is Zeroed:
                start, length = self._starts[region] * size, region.rows * len(columns) * size
                self._lines += (
                    f"%zero{start} = getelementptr i8, ptr %workspace, i64 {start}",
                    f"call void @llvm.memset.p0.i64(ptr %zero{start}, i8 0, i64 {length}, i1 0)",
                )
        self._lines += (
            "%asked = load atomic i64, ptr @wanted monotonic, align 8",
            "ret i64 %asked",
        )
        self._begin("ready")
        self._largest = largest

    def _push(self, node: Node, name: str) -> None:
        """Rows that do not fit overwrite each other, and are counted all the same."""
        self._lines += (
            f"{name}.top = load i64, ptr %top",
            f"{name}.next = add i64 {name}.top, {len(self._columns[node.detail])}",
            f"store i64 {name}.next, ptr %top",
            f"{name}.fits = icmp slt i64 {name}.top, %limit",
            f"{name} = select i1 {name}.fits, i64 {name}.top, i64 %limit",
        )

    def _turn_back(self, node: Node, name: str) -> None:
        """The tape is written. It can be read only if all of it fitted."""
        self._lines += (
            "%used = load i64, ptr %top",
            f"%needed = add i64 %used, {self._largest}",
            "%ample = shl i64 %needed, 1",
            "store atomic i64 %ample, ptr @wanted monotonic, align 8",
            "%fitted = icmp sle i64 %needed, %room",
            "br i1 %fitted, label %back, label %short",
            "short:",
            "ret i64 %ample",
        )
        self._begin("back")

    def _rewind(self, node: Node, name: str) -> None:
        """Run the body for a row of the tape, unless that is 0, and for the next if it has one."""
        enters = [f"{name}.enters = icmp ne i64 {self._name(node.operands[0])}, 0"]

        def again() -> list[str]:
            return [f"{name} = icmp ne i64 {self._name(x)}, 0" for x in node.operands[1:]]

        self._block(node, enters, again, {node.body[0]: node.operands})

    def _first(self, node: Node, name: str) -> None:
        flags, mask = self._set_aside[node.detail], self._target.mask
        self._lines += (
            f"{name}.at = getelementptr i8, ptr {flags}, i64 {self._name(node.operands[0])}",
            f"{name}.seen = load i8, ptr {name}.at",
            f"store i8 1, ptr {name}.at",
            f"{name}.new = icmp eq i8 {name}.seen, 0",
            f"{name} = select i1 {name}.new, {mask} {self._name(True)}, {mask} zeroinitializer",
        )

    def _call(self, node: Node, name: str) -> None:
        """Each lane's words are the number of its rows and then those. The arguments follow all.

        The spare lanes of a batch repeat its last simulation, so they copy from the lane before.
        """
        (mask, *arguments), target, words = node.operands, self._target, _words(node)
        aside, before = self._set_aside[node], self._label
        self._lines += (
            f"{name}.bits = bitcast {target.mask} {self._name(mask)} to i{target.lanes}",
            f"{name}.wanted = zext i{target.lanes} {name}.bits to i64",
            f"br label {name}.body",
        )
        self._begin(f"{name}.body")
        self._lines += (
            f"{name}.lane = phi i64 [0, %{before}], [{name}.next, {name}.again]",
            f"{name}.most = phi i64 [0, %{before}], [{name}, {name}.again]",
            f"{name}.had = phi i64 [-1, %{before}], [{name}.has, {name}.again]",
            f"{name}.own = getelementptr [{words} x double], ptr {aside}, i64 {name}.lane",
            f"{name}.bit = lshr i64 {name}.wanted, {name}.lane",
            f"{name}.wants = trunc i64 {name}.bit to i1",
            f"br i1 {name}.wants, label {name}.run, label {name}.again",
        )
        self._begin(f"{name}.run")
        self._lines.append(f"{name}.0.same = icmp sge i64 {name}.had, 0")
        for i, value in enumerate(arguments):
            word, place = self._name(value), target.lanes * words + i
            if kind_of(value) == "number":
                real, word = target.number, f"{name}.{i}.word"
                self._lines += (
                    f"{name}.{i} = extractelement {target.vector} {self._name(value)}, "
                    f"i64 {name}.lane",
                    f"{name}.{i}.wide = {real.cast(DOUBLE)} {real.name} {name}.{i} to double",
                    f"{word} = bitcast double {name}.{i}.wide to i64",
                )
            self._lines += (
                f"{name}.{i}.at = getelementptr i64, ptr {aside}, i64 {place}",
                f"{name}.{i}.old = load i64, ptr {name}.{i}.at",
                f"{name}.{i}.kept = icmp eq i64 {name}.{i}.old, {word}",
                f"{name}.{i + 1}.same = and i1 {name}.{i}.same, {name}.{i}.kept",
                f"store i64 {word}, ptr {name}.{i}.at",
            )
        self._lines += (
            f"{name}.rows = getelementptr double, ptr {name}.own, i64 1",
            f"br i1 {name}.{len(arguments)}.same, label {name}.copy, label {name}.call",
        )
        self._begin(f"{name}.copy")
        self._lines += (
            f"{name}.from = getelementptr double, ptr {name}.rows, i64 {-words}",
            f"{name}.size = mul i64 {name}.had, {8 * node.detail.width}",
            f"call void @llvm.memcpy.p0.p0.i64(ptr {name}.rows, ptr {name}.from, "
            f"i64 {name}.size, i1 0)",
            f"br label {name}.again",
        )
        self._begin(f"{name}.call")
        which = self.routines.index(node.detail.name)
        self._lines += (
            f"{name}.self.at = getelementptr ptr, ptr %routines, i64 {which}",
            f"{name}.self = load ptr, ptr {name}.self.at",
            f"{name}.code = load ptr, ptr {name}.self",
            f"{name}.got = call i64 {name}.code(ptr {name}.self, ptr {name}.0.at, ptr {name}.rows)",
            f"br label {name}.again",
        )
        self._begin(f"{name}.again")
        self._lines += (
            f"{name}.count = phi i64 [0, {name}.body], [{name}.had, {name}.copy], "
            f"[{name}.got, {name}.call]",
            f"{name}.has = select i1 {name}.wants, i64 {name}.count, i64 -1",
            f"{name}.real = sitofp i64 {name}.count to double",
            f"store double {name}.real, ptr {name}.own",
            f"{name}.more = icmp sgt i64 {name}.count, {name}.most",
            f"{name} = select i1 {name}.more, i64 {name}.count, i64 {name}.most",
            f"{name}.next = add i64 {name}.lane, 1",
            f"{name}.last = icmp eq i64 {name}.next, {target.lanes}",
            f"br i1 {name}.last, label {name}.end, label {name}.body",
        )
        self._begin(f"{name}.end")

    def _result(self, node: Node, name: str) -> None:
        (call, row), target, so_far = node.operands, self._target, "undef"
        wide, start = f"<{target.lanes} x double>", f"ptr {self._set_aside[call]}"
        self._lines.append(
            f"{name}.row = getelementptr [{call.detail.width} x double], {start}, "
            f"i64 {self._name(row)}"
        )
        for lane in range(target.lanes):
            one, place = f"{name}.{lane}", lane * _words(call) + 1 + node.detail
            self._lines += (
                f"{one}.at = getelementptr double, ptr {name}.row, i64 {place}",
                f"{one}.x = load double, ptr {one}.at",
                f"{one} = insertelement {wide} {so_far}, double {one}.x, i32 {lane}",
            )
            so_far = one
        cast = DOUBLE.cast(target.number)
        self._lines.append(f"{name} = {cast} {wide} {so_far} to {target.vector}")

    def _row(self, node: Node, name: str) -> None:
        region, index = node.operands
        if type(region) is Frames:
            slot = self._types["number"]
            self._lines.append(f"{name} = getelementptr {slot}, ptr %tape, i64 {self._name(index)}")
        elif type(index) is Node or region.constants is not None:
            row = f"[{len(self._columns[region])} x {self._slot(region)}]"
            base = "%workspace" if region.constants is None else f"@table{self._starts[region]}"
            self._lines.append(f"{name} = getelementptr {row}, ptr {base}, i64 {self._name(index)}")

    def _slot(self, region: Region) -> str:
        return self._types["number"] if region.constants is None else "i64"

    def _address(self, node: Node, name: str) -> str:
        (region, column), row = node.detail, node.operands[0]
        base, offset = self._name(row), self._columns[region][column]
        if region.constants is None and type(region) is not Frames:
            offset += self._starts[region]
            if type(index := row.operands[1]) is not Node:
                base, offset = "%workspace", offset + index * len(self._columns[region])
        if region.constants is None:
            return self._slot_at(name, base, offset)
        self._lines.append(f"{name}.at = getelementptr i64, ptr {base}, i64 {offset}")
        return f"{name}.at"

    def _load(self, node: Node, name: str) -> None:
        address, vector = self._address(node, name), self._target.vector
        real = self._target.number.name
        if node.detail[0].constants is None or node.kind == "index":
            load = "load volatile" if self._is_long and node.kind != "index" else "load"
            self._lines.append(f"{name} = {load} {self._types[node.kind]}, ptr {address}")
            return
        self._lines += (
            f"{name}.one = load {real}, ptr {address}",
            f"{name}.first = insertelement {vector} undef, {real} {name}.one, i32 0",
            f"{name} = shufflevector {vector} {name}.first, {vector} undef, "
            f"<{self._target.lanes} x i32> zeroinitializer",
        )

    def _store(self, node: Node, name: str) -> None:
        value, address = node.operands[1], self._address(node, name)
        kind: Kind = kind_of(value)
        self._lines.append(f"store {self._types[kind]} {self._name(value)}, ptr {address}")


# For each operation that takes more than one instruction. Its block writes what is handed in.
_WRITERS: dict[Op, Callable[[Function, Node, str], None]] = {
    Op.WHEN: Function._when,
    Op.LOOP: Function._loop,
    Op.EACH: Function._each,
    Op.REWIND: Function._rewind,
    Op.ROW: Function._row,
    Op.LOAD: Function._load,
    Op.STORE: Function._store,
    Op.FIRST: Function._first,
    Op.CALL: Function._call,
    Op.RESULT: Function._result,
    Op.PUSH: Function._push,
    Op.TURN_BACK: Function._turn_back,
}


def _id(node: Node) -> int:
    return node.id


def _words(call: Node) -> int:
    return 1 + call.detail.most * call.detail.width


def _stores_behind(node: Node) -> Iterable[Node]:
    return node.detail[0].stores.get(node.detail[1], ()) if node.op is Op.LOAD else ()


def _table(number: int, columns: list[Sequence], real: Real) -> str:
    """A constant array that holds indices as they are, and numbers by their bits."""
    words = [
        x if type(x) is int else real.bits(x) for row in zip(*columns, strict=True) for x in row
    ]
    listed = ", ".join(f"i64 {word}" for word in words)
    return f"@table{number} = private constant [{len(words)} x i64] [{listed}]"
