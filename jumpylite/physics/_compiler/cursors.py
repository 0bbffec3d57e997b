"""Short addresses for the slots that a stretch of code reads and writes.

A long kernel runs only as fast as the processor can fetch its bytes, and half of its instructions
name a slot. On x86-64 that takes one byte if the slot is near a pointer, and otherwise four.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

# So many pointers at a time, each of which pays if it is used so often among so many accesses.
_CURSORS, _OFTEN, _SOON = 10, 5, 200


def hidden(name: str, pointer: str) -> str:
    """An empty instruction. It keeps LLVM from working a pointer out anew in each address."""
    return f'{name} = call ptr asm "", "=r,0"(ptr {pointer}) nounwind readnone'


def addresses(places: Sequence[tuple[str, str, int]], slot: str, reach: int) -> Iterator[str]:
    """The instructions that give each name its address, from a base and a number of slots.

    A short address serves from `reach` slots before a pointer to just short of as many after it.
    With no reach, each is taken from its base.
    """
    windows = [(base, reach and at + reach - (at + reach) % (2 * reach)) for _, base, at in places]
    uses = collections.defaultdict(list)
    for time in reversed(range(len(places))):
        uses[windows[time]].append(time)
    cursors: dict[tuple[str, int], str] = {}
    latest: dict[str, tuple[str, int]] = {}  # For each base, so that LLVM keeps no other pointer.
    for time, ((name, base, at), window) in enumerate(zip(places, windows, strict=True)):
        times, middle, text = uses[window], window[1], ""
        pays = middle and len(times) >= _OFTEN and times[-_OFTEN] < time + _SOON
        if pays and window not in cursors:
            if len(cursors) == _CURSORS:
                del cursors[max(cursors, key=lambda x: uses[x][-1])]
            pointer, start = latest.get(base, (base, 0))
            cursor = cursors[window] = f"{name}.cursor"
            latest[base] = cursor, middle
            text = f"{cursor}.sum = getelementptr {slot}, ptr {pointer}, i64 {middle - start}\n"
            text += hidden(cursor, f"{cursor}.sum") + "\n"
        pointer, start = (cursors[window], middle) if window in cursors else (base, 0)
        yield f"{text}{name} = getelementptr {slot}, ptr {pointer}, i64 {at - start}"
        times.pop()
        if not times:
            cursors.pop(window, None)
