"""Writing results into the arrays that they replace, without ever leaving a step half done."""

import heapq
import math
from collections import defaultdict

from autograd_lite._compile.cpu.nests import Nest, plain_copy
from autograd_lite._compile.cpu.spec import Store, lines_of
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.lower.kernel import Check, Contract, Fallback, Transpose, dependencies
from autograd_lite._compile.lower.strides import Buffer

Task = Nest | Fallback


def followers(before: dict[Task, dict[Task, None]]) -> dict[Task, list[Task]]:
    """For each task, those that wait for it."""
    after: dict[Task, list[Task]] = {task: [] for task in before}
    for task, earlier in before.items():
        for other in earlier:
            after[other].append(task)
    return after


def _can_fail(task: Task) -> bool:
    return isinstance(task, Fallback) or task.has(Check)


def with_safe_writes(
    tasks: list[Task], replaces: dict[int, int], protected: set[int], target: Target
) -> tuple[list[Task], dict[Task, dict[Task, None]]]:
    """Order the tasks so that a protected output is written only after all that could fail, and
    after all reads of the array that it replaces. Where it cannot wait, it goes through a copy."""
    before = dependencies(tasks)
    readers: dict[int | None, list[Task]] = defaultdict(list)
    inputs: dict[int | None, Buffer] = {}
    for task in tasks:
        for buffer in dict.fromkeys(task.reads()):
            readers[buffer.slot].append(task)
            inputs[buffer.slot] = buffer

    def targets(task: Task) -> list[Buffer]:
        return [buffer for buffer in task.writes() if buffer.slot in protected and buffer.size]

    after, waiting = followers(before), {task: len(before[task]) for task in tasks}
    place = {task: place for place, task in enumerate(tasks)}
    ready = [place[task] for task in tasks if not waiting[task]]
    postponed: list[int] = []
    order: dict[Task, None] = {}
    risky = {task: None for task in tasks if _can_fail(task)}
    risks_left = len(risky)
    temporaries: dict[Buffer, Buffer] = {}

    def blockers(task: Task, buffer: Buffer) -> list[Task]:
        old = replaces.get(buffer.slot)  # type: ignore[arg-type]
        others = [] if old is None else readers[old]
        return [
            other
            for other in others
            if other is not task or not _is_elementwise_update(task, old, buffer)
        ]

    def unsafe(task: Task) -> list[Buffer]:
        return [
            buffer
            for buffer in targets(task)
            if buffer not in temporaries
            and (risks_left or any(other not in order for other in blockers(task, buffer)))
        ]

    while ready or postponed:
        if ready:
            task = tasks[heapq.heappop(ready)]
            if unsafe(task):
                postponed.append(place[task])
                continue
        else:
            free = [i for i in postponed if not unsafe(tasks[i])] or [min(postponed)]
            postponed = sorted(set(postponed) - set(free))
            task, ready = tasks[free[0]], sorted(free[1:])
            temporaries.update(
                {buffer: Buffer(buffer.size, buffer.dtype) for buffer in unsafe(task)}
            )
        order[task] = None
        risks_left -= task in risky
        for follower in after[task]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, place[follower])

    for task in tasks:
        _redirect(task, temporaries)
    tasks = [
        *order,
        *[plain_copy(temporary, buffer, target) for buffer, temporary in temporaries.items()],
    ]
    before = dependencies(tasks)
    for task in tasks:
        for buffer in targets(task):
            before[task].update(dict.fromkeys([*risky, *blockers(task, buffer)]))
    # From here on, an output and the input that it replaces are one buffer.
    same = {
        buffer: inputs[replaces[buffer.slot]]
        for task in tasks
        for buffer in task.writes()
        if buffer.slot in replaces and replaces[buffer.slot] in inputs
    }
    for task in tasks:
        _redirect(task, same)
    return tasks, before


def _is_elementwise_update(task: Task, old: int | None, new: Buffer) -> bool:
    """Whether the task reads each old element only just before it writes the new one."""
    if not isinstance(task, Nest) or task.spec.generator is Transpose:
        return False
    factors = [i for line in lines_of(task.body, Contract) for i in line.operands]
    walks = {
        (operand.offset, operand.strides) if not operand.indirect and i not in factors else None
        for i, operand in enumerate(task.operands)
        if operand.buffer is new or operand.buffer.slot == old
    }
    stores = [task.operands[line.operands[0]].buffer for line in lines_of(task.body, Store)]
    looped = task.sizes[: task.summed.index(True)] if factors else task.sizes
    once_each = stores.count(new) == 1 and math.prod(looped) == new.size
    return once_each and len(walks) == 1 and None not in walks


def _redirect(task: Task, moves: dict[Buffer, Buffer]) -> None:
    if isinstance(task, Nest):
        task.operands = [
            x._replace(buffer=moves[x.buffer]) if x.buffer in moves else x for x in task.operands
        ]
    else:
        for views in (task.operands, task.outputs):
            views[:] = [x and x._replace(buffer=moves.get(x.buffer, x.buffer)) for x in views]  # type: ignore[misc]
