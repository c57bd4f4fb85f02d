"""The runs of operations that a function has deferred so far, and their native code.

A *segment* is what a call logs between two reads. All of a function's segments form a trie of
`Step`s, so a call that repeats an earlier one only follows it: nothing is inferred, simplified or
hashed again.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lite._compile.rewrite.simplify import frozen
from autograd_lite._compile.runtime import threads
from autograd_lite._compile.runtime.executable import Executable
from autograd_lite._core import Op, Options, Value
from autograd_lite._objects.reach import untraced
from autograd_lite._objects.source import user_line
from autograd_lite._program import recorder as recording
from autograd_lite._program.builder import infer
from autograd_lite._program.program import Instruction, Program, Var
from autograd_lite._program.recorder import Recorder
from autograd_lite._tensor.context import context
from autograd_lite._tensor.deferred import Future
from autograd_lite._tensor.ownership import UNSHARED
from autograd_lite._transforms.boundary import run
from autograd_lite.errors import LimitError, TraceError

# Work is counted in small NumPy calls, so that no decision depends on a clock.
ELEMENTS_PER_CALL = 2048
NATIVE_CALL = 6  # what it costs to enter native code
FIRST_PROGRAMS, STREAK, SIGHTINGS = 3, 5, 256  # compiling costs as much as hundreds of runs
MAX_STEPS, MAX_COMPILED_STEPS = 400_000, 20_000  # in a trie, and in one program


class Step:
    """One operation of a segment, after `parent`.

    Attributes:
        instruction: None at the root, and for an operation that runs at once.
        inputs: The variables of the operands that the segment had not used before.
        results: Each output's variable, with its shape, dtype, ndim and size.
        key: The operation, and for each operand its variable, its type or its constant value.
        children: The steps that have come next, by their keys. `likeliest` is the last one used.
        endings: The segments that ended here, by the number of threads and the results still held.
    """

    __slots__ = (
        "children", "endings", "inputs", "instruction", "is_last", "key", "length", "likeliest",
        "options", "parent", "results", "work",
    )  # fmt: skip

    def __init__(
        self, parent: Step | None, options: Any, instruction: Any, inputs: Sequence[Var] = ()
    ) -> None:
        self.parent, self.options = parent, options
        self.instruction: Any = instruction
        self.inputs = inputs
        self.key: Any = None
        self.likeliest = _NO_STEP
        self.children: dict[Any, list[Step]] = {}
        self.endings: dict[Any, _Ending] = {}
        outputs = instruction.outputs if instruction else ()
        self.results = [(x, x.shape, x.dtype, x.ndim, x.size) for x in outputs]
        self.length: int = parent.length + 1 if parent else 0
        self.is_last = self.length >= recording.MAX_INSTRUCTIONS
        self.work: float = parent.work if parent else 0
        for var in (*instruction.variables(), *outputs) if instruction else ():
            self.work += 0.4 + var.size / ELEMENTS_PER_CALL

    def program(self, outputs: Sequence[Var]) -> Program:
        """The segment up to here. Its indices were checked when they were logged."""
        steps, step = [], self
        while step.parent:
            steps.append(step)
            step = step.parent
        steps.reverse()
        inputs = [var for step in steps for var in step.inputs]
        whole = Program(inputs, [step.instruction for step in steps], list(outputs))
        return whole.without_dead_code(effects=any(x.op.effectful for x in whole.instructions))


_NO_STEP: Step = object.__new__(Step)
_NO_STEP.key = None


@dataclass(eq=False)
class _Ending:
    program: Program
    sightings: int = 0
    streak: int = 0  # the calls in a row that have had it, up to `last_call`
    last_call: int = 0
    compilable: bool = True
    executable: Executable | None = None


class Segment:
    """What one call has logged since its last read.

    Attributes:
        known: The variable of each input.
        actor: If it has a collective, which must run exactly once, the thread that will run it.
    """

    __slots__ = ("actor", "futures", "inputs", "known", "last")

    def __init__(self, root: Step) -> None:
        self.last = root
        self.actor: int | None = None
        self.inputs: list[Value] = []
        self.known: dict[Any, Var] = {}
        self.futures: list[Future] = []

    def evaluate(self) -> None:
        """Compute the futures. Another thread may ask while this one goes on logging."""
        deferral = context.deferral
        if deferral is not None and deferral.segment is self:
            deferral.flush()
        elif self.actor == threading.get_ident():
            raise TraceError("this tensor has no value: its step ended before the ranks' exchange.")
        elif self.actor:
            while self.futures:
                time.sleep(0.001)
        else:
            self.fulfil(lambda last, outputs, inputs: interpret(last.program(outputs), inputs))

    def fulfil(self, compute: Callable[[Step, tuple[Var, ...], list[Value]], Any]) -> None:
        """Give a value to each future that something still holds."""
        counts = list(map(sys.getrefcount, self.futures))
        held = [x for x, count in zip(self.futures, counts, strict=False) if count > UNSHARED]
        if held or self.actor:
            arrays = compute(self.last, tuple([future.var for future in held]), self.inputs)
            for future, array in zip(held, arrays, strict=True):
                future.array = array
                future.segment = None


@np.errstate(all="ignore")  # as in native code
def interpret(program: Program, inputs: Sequence[Value]) -> list[Value]:
    """Run a segment as eager mode would have."""
    with context.setting(recorder=None):
        return program.run(inputs[: len(program.inputs)], run)


class Segments:
    """The trie of one function.

    Attributes:
        executables: Those compiled so far.
        calls: Those that have deferred their operations.
        size: The steps in the trie.
        lockstep: The function runs on several ranks, which must all round alike, whatever each has
            seen before. So every segment is compiled.
    """

    def __init__(self) -> None:
        self.root, self.size = Step(None, None, None), 0
        self.lockstep, self.calls = False, 0
        self.executables: list[Executable] = []
        self._expansions: dict[Any, list[Var] | None] = {}

    def add(
        self, parent: Step, op: Op, operands: list[Any], options: Options, inputs: list[Var]
    ) -> Step:
        """A step that defers this operation, or else says that it must run at once."""
        self.size += 1
        if self.size > MAX_STEPS:  # calls that are under way keep their part of the old trie
            self.root, self.size, self._expansions = Step(None, None, None), 0, {}
        outputs = infer(op, operands, options)
        if outputs is None and op.composite:
            outputs = self._expanded_outputs(op, operands, options)
        instruction = outputs and Instruction(op, operands, options, outputs, user_line())
        return Step(parent, options, instruction or None, inputs)

    def _expanded_outputs(self, op: Op, operands: list[Any], options: Options) -> list[Var] | None:
        kinds = [(x.shape, x.dtype, x.weak) if type(x) is Var else frozen(x) for x in operands]
        key = op, frozen(tuple(options.items())), *kinds
        if key not in self._expansions:
            recorder = Recorder()
            with recorder.active():
                try:
                    out = op(*[_stand_in(recorder, x) for x in operands], **options)
                except TraceError:  # it reads a value
                    return self._expansions.setdefault(key, None)
                parts = [recorder.operand(x) for x in (out if op.multiple else [out])]
            checks = any(step.op.effectful for step in recorder.program.instructions)
            self._expansions[key] = None if checks else parts
        parts = self._expansions[key] or []
        return [Var(x.shape, x.dtype) for x in parts] or None

    def ending(self, last: Step, outputs: tuple[Var, ...], may_compile: bool) -> _Ending:
        """The program for a segment. After the first few, one has to recur to be compiled."""
        key = threads.count, outputs
        if (ending := last.endings.get(key)) is None:
            ending = last.endings[key] = _Ending(last.program(outputs))
            worth_it = last.work > NATIVE_CALL and last.length <= MAX_COMPILED_STEPS
            ending.compilable = worth_it or self.lockstep
        if ending.executable is None and ending.compilable and may_compile:
            ending.sightings += 1
            if (gap := self.calls - ending.last_call) or not ending.streak:
                ending.streak, ending.last_call = ending.streak + 1 if gap == 1 else 1, self.calls
            recurs = ending.streak >= STREAK or ending.sightings >= SIGHTINGS
            if recurs or self.lockstep or len(self.executables) < FIRST_PROGRAMS:
                try:
                    with untraced(), context.setting(deferral=None, recorder=None):
                        ending.executable = Executable(_expanded(ending.program))
                    self.executables.append(ending.executable)
                except (TraceError, LimitError):  # a rule reads a value, or it is too long
                    ending.compilable = False
        return ending


def _stand_in(recorder: Recorder, x: Any) -> Any:
    if type(x) is not Var:
        return x
    return recorder.input(1.0 if x.weak else np.broadcast_to(np.ones((), x.dtype), x.shape))


def _expanded(program: Program) -> Program:
    """The program with its composite operations written out."""
    recorder = Recorder()
    instructions = recorder.program.instructions
    with recorder.active():
        values = {var: _stand_in(recorder, var) for var in program.inputs}
        for step in program.instructions:
            start = len(instructions)
            step.run(values, run)
            for part in instructions[start:]:
                part.line = step.line
        return recorder.builder.finish([recorder.operand(values[x]) for x in program.outputs])
