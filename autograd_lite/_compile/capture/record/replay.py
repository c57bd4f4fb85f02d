"""`Replay`: one recording, with a generated Python function that checks its guard and replays it.

The function is flat, so that a small step spends about a microsecond outside native code. After the
guard it makes room for the outputs, runs the executable, and only then changes any tensor.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_lite._compile.capture.defer.deferral import is_collective
from autograd_lite._compile.capture.observe.reachable import Reachable
from autograd_lite._compile.capture.record.guard import Guard
from autograd_lite._compile.capture.record.recording import Kind, Recording, Result, Source
from autograd_lite._compile.capture.record.script import MISS, Script
from autograd_lite._compile.capture.record.tracked import CompiledBackward
from autograd_lite._compile.runtime import buffer_pool
from autograd_lite._compile.runtime.executable import Executable, canonical, fitted
from autograd_lite._core import FREED, TAPE, BaseTensor, Trace, mode, next_level
from autograd_lite._objects.tree import unflatten
from autograd_lite._program.program import Program, Var
from autograd_lite._program.recorder import Capture
from autograd_lite._tensor.deferred import Deferred, computed
from autograd_lite._tensor.labels import LabelledNode
from autograd_lite._tensor.mutability import ARRAY, mutable
from autograd_lite._tensor.ownership import UNSHARED, next_version, references
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._tensor.views import ViewLink

_MOST_REPAIRS = 8  # another thread may take an array between its repair and the run


class Replay:
    """`run(args, kwargs)` gives the function's result, or `MISS`."""

    def __init__(self, recording: Recording, reachable: Reachable) -> None:
        script = Script()
        guard = Guard(script, recording, reachable)
        self._guard = functools.cache(script.function())
        self.executable = _Call(script, recording, guard.expressions).write()
        self.run = script.function()()
        self.program = recording.whole_program()

    def holds(self, args: Any, kwargs: Any) -> bool:
        """Whether the guard passes. Nothing runs, so dtypes are not checked."""
        return self._guard()(args, kwargs) is not MISS


class _Call:
    """Writes the second half of a replay: the native call, and what becomes of its outputs."""

    def __init__(self, script: Script, recording: Recording, expressions: dict[Any, str]) -> None:
        self._script, self._recording, self._expressions = script, recording, expressions
        inputs = recording.program.inputs
        self._slots = {var: slot for slot, var in enumerate(inputs)}
        self._outputs: list[Any] = list(recording.writes.values())  # these overwrite their inputs
        self._arrays = [expressions[var] for var in inputs]  # per slot of the executable
        self._owners = {self._slots[c.var]: expressions[c] for c in recording.captures}
        self._afterwards: list[str] = []  # statements for when the native call has succeeded
        self._views: list[str] = []  # and those for when the results have joined the graph
        self._results: dict[int, str] = {}

    def write(self) -> Executable:
        script, recording = self._script, self._recording
        for capture, grad in recording.grads.items():
            self._set_gradient(capture, grad)
        gradients = range(len(recording.writes), len(self._outputs))
        results = [*map(self._result, recording.results)]
        for backward in recording.backward:
            self._track(backward)

        program = Program(recording.program.inputs, recording.program.instructions, self._outputs)
        replaces = {i: self._slots[capture.var] for i, capture in enumerate(recording.writes)}
        executable = Executable(program, replaces, protected=gradients)
        self._run(executable)
        for statement in (*self._afterwards, *self._views):
            script.add(statement)
        for place, flag in recording.flags:
            script.add(script.call(place.set, str(flag)))
        self._return(results)
        return executable

    def _run(self, executable: Executable) -> None:
        script = self._script
        packed = f"({''.join(f'{array}, ' for array in self._arrays)})"
        owners = f"({''.join(f'{self._owners[slot]}, ' for slot in executable.owned)})"
        tensors = ", ".join(f"{slot}: {name}" for slot, name in self._owners.items())
        again = script.call(
            _repair_and_run, script.name(executable), f"[*{packed}]", f"{{{tensors}}}"
        )
        script.add(f"try: ran = {script.call(executable.run, packed, owners)} is None or {again}")
        if not any(is_collective(step.op) for step in self._recording.program.instructions):
            script.add("except Exception: ran = False")  # Python raises it again, at its line
        stamps = "".join(f"{self._expressions[c]}._version = " for c in self._recording.writes)
        script.add(f"finally: {stamps + script.call(next_version) if stamps else 'pass'}")
        script.miss_if("not ran")

    def _return(self, values: list[str]) -> None:
        script, structure = self._script, self._recording.structure
        if structure.kind is None:
            script.add(f"return {values[0]}")
        else:
            script.add(f"return {script.call(unflatten, script.name(structure), _listed(values))}")

    def _set_gradient(self, capture: Capture, grad: Any) -> None:
        script, name, holder = self._script, self._expressions[capture], "None"
        if grad is not None:  # reuse the last gradient's tensor if nobody else has it
            holder = script.call(functools.partial(_fresh_gradient, capture.var))
            if not capture.grad_read:
                unshared = f"{script.call(references, f'{name}._grad')} == {UNSHARED}"
                holder = f"({name}._grad if {unshared} else {holder})"
            holder = script.let(holder)
            self._owners[len(self._arrays)] = holder
            self._outputs.append(grad)
            self._arrays.append(f"{holder}._data")
        self._afterwards.append(f"{name}._grad = {holder}")

    def _output(self, value: Any) -> str:
        """A new array that the native call fills with this value."""
        script = self._script
        empty = np.empty if value.size < buffer_pool.SMALL else buffer_pool.empty
        array = script.let(
            script.call(empty, str(value.shape), script.name(canonical(value.dtype)))
        )
        self._outputs.append(value)
        self._arrays.append(array)
        return array

    def _tensor(self, value: Any) -> str:
        array = self._output(value) if type(value) is Var else self._script.name(np.asarray(value))
        return self._script.call(Trace.tensor, self._script.name(TAPE), array)

    def _result(self, result: Result) -> str:
        if id(result) not in self._results:
            self._results[id(result)] = self._new_result(result)
        return self._results[id(result)]

    def _new_result(self, result: Result) -> str:
        if result.view:
            root, view = self._result(result.view[0]), result.view[1]._replace(root=None)
            name = f"s{len(self._views)}"
            self._views.append(
                f"{name} = {self._script.call(_viewed, root, self._script.name(view))}"
            )
            self._views += self._give_gradient(name, result)
            return name
        if type(result.value) is Source:
            return self._expressions[result.value]
        if result.kind is Kind.CONSTANT:
            return self._script.name(result.value)
        if type(result.value) is Capture:
            return self._expressions[result.value]
        if result.tensor is not None:
            return self._new_tensor(result, result.tensor)
        array = self._output(result.value)
        if result.kind is Kind.FLOAT:
            return f"{array}.item()"
        return f"{array}[()]" if result.scalar else array

    def _new_tensor(self, result: Result, like: Tensor) -> str:
        name = f"r{len(self._afterwards)}"
        self._afterwards.append(f"{name} = {self._tensor(result.value)}")
        node = like._node and LabelledNode(like.shape, like.dtype, FREED)
        slots = {slot: getattr(like, slot) for slot in ("_name", "_layout", "_mutability")}
        for slot, value in (slots | {"_node": node}).items():
            if value:
                self._afterwards.append(f"{name}.{slot} = {self._script.name(value)}")
        self._afterwards += self._give_gradient(name, result)
        return name

    def _give_gradient(self, name: str, result: Result) -> list[str]:
        if result.grad is None:
            return []
        grad, array = self._tensor(result.grad), self._script.name(ARRAY)
        return [f"{name}._grad = grad = {grad}", f"grad._mutability = {array}"]

    def _track(self, backward: CompiledBackward) -> None:
        """Join the results to the graph, with what their backward pass will need."""
        recording, expressions = self._recording, self._expressions
        unchanged = {c.var for c in recording.captures if c not in recording.writes}
        residuals = [
            expressions[var] if var in unchanged else self._output(var)
            for var in backward.residuals
        ]
        results = [self._result(recording.tracked[i]) for i in backward.results]
        leaves = [expressions[capture] for capture in backward.leaves]
        lists = map(_listed, (results, leaves, residuals))
        self._afterwards.append(self._script.call(backward.attach, *lists))


def _listed(expressions: Iterable[str]) -> str:
    return f"[{', '.join(expressions)}]"


def _viewed(root: Any, view: ViewLink) -> Any:
    with mode.setting(no_grad_level=next_level() if view.no_grad_level >= 0 else -1):
        return view.read(root)


def _fresh_gradient(var: Var) -> Tensor:
    return mutable(TAPE.tensor(buffer_pool.leased(var.shape, var.dtype)))


def _repair_and_run(executable: Executable, arrays: list[Any], tensors: dict[int, Tensor]) -> bool:
    """Copy the arrays that are laid out wrongly, or that others can see, and run again.

    Returns False if one has the wrong shape or dtype, for which only a new recording will do.
    """
    for slot in [slot for slot, array in enumerate(arrays) if type(array) is Deferred]:
        arrays[slot] = computed(arrays[slot])
        if slot in tensors:
            tensors[slot]._current()
    for array, var in zip(arrays, executable.slots, strict=True):
        if isinstance(array, BaseTensor) or not isinstance(array, np.ndarray | float):
            return False
        if (np.shape(array), np.asarray(array).dtype) != (var.shape, var.dtype):
            return False
    del array
    for slot in executable.owned:
        arrays[slot] = None
    owners = tuple([tensors.pop(slot) for slot in executable.owned])
    for slot in {*range(len(arrays))}.difference(executable.owned):
        if not executable.slots[slot].weak or type(arrays[slot]) is not np.ndarray:
            arrays[slot] = fitted(arrays[slot], executable.slots[slot])
            if slot in tensors and tensors[slot]._view is None:
                tensors[slot]._data = arrays[slot]  # the same values, so later calls need no copy
    for _ in range(_MOST_REPAIRS):
        if executable.run(executable.with_own_arrays(arrays.copy(), owners), owners) is None:
            return True
    return False
