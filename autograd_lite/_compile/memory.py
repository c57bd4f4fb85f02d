"""Giving every scratch buffer a place in one arena, reusing memory as soon as that is safe."""

import bisect
from collections import defaultdict
from typing import NamedTuple

from autograd_lite._compile.kernel import Fallback
from autograd_lite._compile.layout import Buffer
from autograd_lite._compile.schedule import Phase, Reach

ALIGNMENT = 64


class Place(NamedTuple):
    """An offset into the arena, in bytes.

    A buffer of which each part of one phase makes and uses only its own share needs just one share
    per thread, which then stays in that thread's cache. `share` is that share's size, or 0.
    """

    offset: int
    share: int = 0


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class _Arena:
    """Best-fit allocation. `gaps` are the free (offset, size) ranges below `size`."""

    def __init__(self, start: int) -> None:
        self.size = start
        self.gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        fitting = [gap for gap in self.gaps if gap[1] >= nbytes]
        if not fitting:
            at_end = self.gaps and sum(self.gaps[-1]) == self.size
            offset = self.gaps.pop()[0] if at_end else self.size
            self.size = offset + nbytes
            return offset
        offset, size = min(fitting, key=lambda gap: gap[1])
        self.gaps.remove((offset, size))
        if size > nbytes:
            bisect.insort(self.gaps, (offset + nbytes, size - nbytes))
        return offset

    def give_back(self, offset: int, nbytes: int) -> None:
        at = bisect.bisect(self.gaps, (offset, 0))
        if at < len(self.gaps) and self.gaps[at][0] == offset + nbytes:
            nbytes += self.gaps.pop(at)[1]
        if at and sum(self.gaps[at - 1]) == offset:
            at -= 1
            offset, nbytes = self.gaps[at][0], nbytes + self.gaps.pop(at)[1]
        self.gaps.insert(at, (offset, nbytes))


def allocate(
    stages: list[Phase | Fallback], threads: int, start: int
) -> tuple[dict[Buffer, Place], int]:
    """The place of each scratch buffer, from `start` on, and the arena's size."""
    last_use: dict[Buffer, tuple[object, object]] = {}
    for stage in stages:
        for task in stage.nests if isinstance(stage, Phase) else [stage]:
            last_use.update(dict.fromkeys([*task.reads(), *task.writes()], (stage, task)))
    arena, places = _Arena(start), dict[Buffer, Place]()
    extents: dict[Buffer, int] = {}
    for stage in stages:
        # Other parts may still be behind, so within a phase a buffer's memory passes only to
        # one that the parts divide up in the same way.
        spare: dict[object, list[Buffer]] = defaultdict(list)
        for task in stage.nests if isinstance(stage, Phase) else [stage]:
            for buffer in task.writes():
                if buffer.slot is not None or buffer in places:
                    continue
                share = 0
                if isinstance(stage, Phase) and stage.parts > threads:
                    local = last_use[buffer][0] is stage and stage.reaches(buffer) == {Reach.OWN}
                    share = buffer.nbytes // stage.parts * local
                # The extra line keeps buffers of a round size from competing for cache sets.
                extents[buffer] = (threads * aligned(share) or aligned(buffer.nbytes)) + ALIGNMENT
                kind = _division(stage, buffer, share)
                offset = places[spare[kind].pop()].offset if kind and spare[kind] else None
                places[buffer] = Place(
                    arena.take(extents[buffer]) if offset is None else offset, share
                )
            for buffer in dict.fromkeys([*task.reads(), *task.writes()]):
                if buffer.slot is None and last_use[buffer][1] is task:
                    spare[_division(stage, buffer, places[buffer].share)].append(buffer)
        for buffers in spare.values():
            for buffer in buffers:
                arena.give_back(places[buffer].offset, extents[buffer])
    return places, arena.size


def _division(stage: Phase | Fallback, buffer: Buffer, share: int) -> object:
    reaches = stage.reaches(buffer) if isinstance(stage, Phase) else set()
    return (
        (*reaches, buffer.nbytes, share) if len(reaches) == 1 and Reach.ANY not in reaches else None
    )
