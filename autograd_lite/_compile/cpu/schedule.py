"""Ordering the nests, and grouping them into phases, between which threads wait for each other.

A phase has a number of parts. One thread runs part p of every nest of the phase, in order. So a
nest can follow another without a barrier if each part needs only what the same part made; the
rows that a thread works on then also stay in its cache.
"""

import enum
import functools
import heapq
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from autograd_lite._compile.cpu.in_place import Task, followers, with_safe_writes
from autograd_lite._compile.cpu.nests import Nest, Operand
from autograd_lite._compile.cpu.spec import MAX_PARTS_PER_THREAD, Spec, part_range
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.lower.kernel import Check, Fallback
from autograd_lite._compile.lower.strides import Buffer
from autograd_lite._core import Shape

_WORTH_THREADS = 150_000  # cycles in a program from which a second thread pays
_SMALL = 20_000  # cycles of a nest that is too short to unbalance a phase
_TINY = 1_500
_PART_BYTES = 2**18  # of results, so that they are still in cache for the part's next nest
_PART = 400_000  # cycles in a part at which handing out more of them costs nothing
_FAILED = Buffer(1, np.dtype(bool))  # stands for the outcome of the checks


class Footprint(enum.Enum):
    """Which parts of a phase touch which elements of a buffer."""

    OWN = enum.auto()  # part p stays within the p-th share
    FIRST = enum.auto()  # only part 0 runs
    ANY = enum.auto()


@dataclass(eq=False)
class Phase:
    """Nests to run between two barriers, with the ways in which they touch each buffer."""

    parts: int
    nests: list[Nest] = field(default_factory=list)
    read: dict[Buffer, set[Footprint]] = field(default_factory=lambda: defaultdict(set))
    written: dict[Buffer, set[Footprint]] = field(default_factory=lambda: defaultdict(set))

    def footprints(self, buffer: Buffer) -> set[Footprint]:
        return self.read.get(buffer, set()) | self.written.get(buffer, set())


def schedule(
    tasks: list[Task], replaces: dict[int, int], protected: set[int], target: Target, threads: int
) -> list[Phase | Fallback]:
    """Phases and NumPy calls, in order.

    Args:
        replaces: Output slots that are the same array as an input slot.
        protected: Output slots that must stay untouched if the call fails.
    """
    if sum(task.cycles for task in tasks if isinstance(task, Nest)) < _WORTH_THREADS:
        threads = 1
    tasks, before = with_safe_writes(tasks, replaces, protected, target)
    protected = {*protected, *replaces.values()}
    place = {task: place for place, task in enumerate(tasks)}
    waiting = {task: len(before[task]) for task in tasks}
    after = followers(before)
    ready = [place[task] for task in tasks if not waiting[task]]
    result: list[Phase | Fallback] = []

    def finish(task: Task) -> None:
        for follower in after[task]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, place[follower])

    def premature(nest: Nest, phase: Phase) -> bool:
        """Whether its large result would only lie waiting until a later phase."""
        at_hand = sum(buffer.nbytes for buffer in set(nest.reads()) if buffer in phase.written)
        if not phase.nests or nest.result_bytes <= max(_PART_BYTES, 2 * at_hand):
            return False
        return bool(after[nest]) and all(
            waiting[task] > 1 or (isinstance(task, Nest) and _needs_barrier(phase, task))
            for task in after[nest]
        )

    while ready:
        if not any(isinstance(tasks[i], Nest) for i in ready):
            call = tasks[heapq.heappop(ready)]
            assert isinstance(call, Fallback)
            result.append(call)
            finish(call)
            continue
        phase, deferred = Phase(threads), list[int]()
        while ready:
            task = tasks[heapq.heappop(ready)]
            if (
                isinstance(task, Nest)
                and not premature(task, phase)
                and _join(phase, task, _chained_parts(task, after[task], threads), protected)
            ):
                finish(task)
            else:
                deferred.append(place[task])
        result.append(phase)
        ready += deferred
        heapq.heapify(ready)
    return result


def _wanted_parts(nest: Nest, threads: int) -> int:
    """A few parts per thread if the nest is long, so that a slow thread holds up little."""
    parts, most = threads, min(nest.spec.units, nest.most_parts, MAX_PARTS_PER_THREAD * threads)
    streamed = nest.result_bytes
    while 2 * parts <= most and (
        nest.cycles >= 2 * parts * _PART or streamed > parts * _PART_BYTES
    ):
        parts *= 2
    while parts > threads and not _divides_evenly(nest, parts):
        parts //= 2
    return parts


def _chained_parts(nest: Nest, consumers: list[Task], threads: int) -> int:
    """The parts that the nest wants, or fewer if a consumer can then follow without a barrier."""
    wanted = parts = _wanted_parts(nest, threads)
    if wanted <= 2 * threads:
        return wanted
    made = set(nest.writes())
    reads = [
        (c, x) for c in consumers if isinstance(c, Nest) for x in c.operands if x.buffer in made
    ]
    while parts > 2 * threads and all(
        footprint(c.spec, x, parts) is not Footprint.OWN for c, x in reads
    ):
        parts //= 2
    return parts if any(footprint(c.spec, x, parts) is Footprint.OWN for c, x in reads) else wanted


def _needs_barrier(phase: Phase, nest: Nest) -> bool:
    """Whether the nest reads something of the phase's that other parts wrote."""
    return any(
        phase.written.get(x.buffer, {Footprint.OWN}) != {Footprint.OWN}
        or (x.buffer in phase.written and footprint(nest.spec, x, phase.parts) is not Footprint.OWN)
        for x in nest.operands
        if not x.written
    )


def _divides_evenly(nest: Nest, parts: int) -> bool:
    units = min(nest.spec.units, nest.most_parts)
    return units % parts == 0 or units >= 8 * parts


def _join(phase: Phase, nest: Nest, wanted: int, protected: set[int]) -> bool:
    """Add the nest to the phase, if it can run there without a barrier and without imbalance."""
    parts = phase.parts
    if nest.cycles > _SMALL:
        if all(other.alone or other.spec.units == 1 for other in phase.nests):
            phase.parts = wanted
        elif wanted > 2 * parts or (wanted != parts and not _divides_evenly(nest, parts)):
            return False
    follows = any(Footprint.OWN in phase.written.get(buffer, ()) for buffer in nest.reads())
    # Sharing a tiny nest would save less than one barrier costs.
    for alone in [True] * (nest.cycles < _TINY and not follows) + [False]:
        nest.alone = alone
        if _add(phase, nest, protected):
            return True
    phase.parts = parts
    return False


def _add(phase: Phase, nest: Nest, protected: set[int]) -> bool:
    parts = 1 if nest.alone else phase.parts
    touches = [(x.buffer, x.written, footprint(nest.spec, x, parts)) for x in nest.operands]
    whole = Footprint.FIRST if parts == 1 or nest.spec.units == 1 else Footprint.ANY
    if nest.has(Check):
        touches.append((_FAILED, True, whole))
    elif any(buffer.slot in protected for buffer in nest.writes()):
        touches.append((_FAILED, False, whole))
    for buffer, written, how in touches:
        earlier = phase.read.get(buffer, set()) if written else set()
        if not written or nest.overwrites:
            earlier = earlier | phase.written.get(buffer, set())
        if earlier and (how is Footprint.ANY or earlier != {how}):
            return False
    for buffer, written, how in touches:
        (phase.written if written else phase.read)[buffer].add(how)
    phase.nests.append(nest)
    return True


def footprint(spec: Spec, operand: Operand, parts: int) -> Footprint:
    """How the parts of a nest touch one of its operands."""
    if parts == 1 or spec.units == 1:
        return Footprint.FIRST
    own = not operand.indirect and _stays_in_share(
        spec.sizes, spec.blocks, operand.strides, operand.offset, operand.buffer.size, parts
    )
    return Footprint.OWN if own else Footprint.ANY


@functools.lru_cache(maxsize=4096)
def _stays_in_share(
    sizes: Shape,
    blocks: tuple[tuple[int, int], ...],
    strides: Shape,
    offset: int,
    size: int,
    parts: int,
) -> bool:
    counts = [-(-sizes[axis] // step) for axis, step in blocks]
    units = int(np.prod(counts))
    if size % parts:
        return False
    for part in range(parts):
        start, stop = part_range(units, part, parts)
        if start == stop:
            continue
        spans, inner = [(0, n - 1) for n in sizes], units
        for (axis, step), count in zip(blocks, counts, strict=True):
            inner //= count
            first, last = start // inner % count, (stop - 1) // inner % count
            spans[axis] = first * step, min((last + 1) * step, sizes[axis]) - 1
            if first != last:
                break
        ends = [
            (low * stride, high * stride)
            for (low, high), stride in zip(spans, strides, strict=True)
        ]
        low, high = offset + sum(map(min, ends)), offset + sum(map(max, ends))
        if low < size // parts * part or high >= size // parts * (part + 1):
            return False
    return True
