"""Giving every scratch buffer a place in one arena, reusing memory as soon as that is safe."""

import bisect
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from autograd_lite._compile.cpu.in_place import Task
from autograd_lite._compile.cpu.schedule import Footprint, Phase
from autograd_lite._compile.lower.kernel import Fallback
from autograd_lite._compile.lower.strides import Buffer

ALIGNMENT = 64
_PAGE = 4096


class Placement(NamedTuple):
    """Bytes from the start of the arena: offset + thread * per_thread + part * per_part."""

    offset: int
    per_thread: int = 0
    per_part: int = 0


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


def _shares(stages: list[Phase | Fallback], threads: int) -> dict[Buffer, int]:
    """The buffers of which each part touches only its own share, with the number of parts.

    With more parts than threads that must all happen in one phase, so that a thread needs room for
    just one share, which then stays in its cache.
    """
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for stage in stages:
        if isinstance(stage, Fallback):
            uses.update({buffer: [0, 0] for buffer in (*stage.reads(), *stage.writes())})
            continue
        for buffer in {**stage.read, **stage.written}:
            uses[buffer].append(stage.parts if stage.footprints(buffer) == {Footprint.OWN} else 0)
    return {
        buffer: parts[0]
        for buffer, parts in uses.items()
        if all(parts) and (len(parts) == 1 or set(parts) == {threads})
    }


def allocate(
    stages: list[Phase | Fallback], threads: int, start: int
) -> tuple[dict[Buffer, Placement], int]:
    """The place of each scratch buffer, from `start` on, and the arena's size.

    Shares go in a private region per thread. Next to each other, the processor's prefetching would
    keep pulling one thread's lines into another's cache.
    """
    tasks = [(stage, stage.nests if isinstance(stage, Phase) else [stage]) for stage in stages]
    last_use = {x: task for _, group in tasks for task in group for x in _scratch(task)}
    shares = _shares(stages, threads)
    common, private = _Arena(start), _Arena(0)
    blocks: dict[Buffer, tuple[int, int]] = {}  # (offset, bytes)
    for stage, group in tasks:
        # Other parts may still be behind, so within a phase common memory passes only to a buffer
        # that the parts divide up in the same way.
        spare: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for task in group:
            for buffer in [x for x in _scratch(task) if x not in blocks]:
                # The extra line keeps buffers of a round size from competing for cache sets.
                nbytes = aligned(buffer.nbytes // shares.get(buffer, 1)) + ALIGNMENT
                if buffer in shares:
                    blocks[buffer] = private.take(nbytes), nbytes
                elif (kind := _division(stage, buffer)) and spare[kind]:
                    blocks[buffer] = spare[kind].pop()
                else:
                    blocks[buffer] = common.take(nbytes), nbytes
            for buffer in [x for x in _scratch(task) if last_use[x] is task]:
                if buffer in shares:
                    private.give_back(*blocks[buffer])
                else:
                    spare[_division(stage, buffer)].append(blocks[buffer])
        for block in chain.from_iterable(spare.values()):
            common.give_back(*block)

    region = private.size and private.size + 2 * _PAGE

    def place(buffer: Buffer) -> Placement:
        if buffer not in shares:
            return Placement(blocks[buffer][0])
        offset, share = common.size + blocks[buffer][0], buffer.nbytes // shares[buffer]
        if shares[buffer] == threads:
            return Placement(offset, 0, region - share)
        return Placement(offset, region, -share)

    return {buffer: place(buffer) for buffer in blocks}, common.size + threads * region


def _scratch(task: Task) -> list[Buffer]:
    return [x for x in dict.fromkeys([*task.writes(), *task.reads()]) if x.slot is None]


def _division(stage: Phase | Fallback, buffer: Buffer) -> object:
    reaches = stage.footprints(buffer) if isinstance(stage, Phase) else {Footprint.ANY}
    return (*reaches, buffer.nbytes) if reaches in ({Footprint.OWN}, {Footprint.FIRST}) else None
