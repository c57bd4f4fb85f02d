"""The guard: the first half of a replay, which checks that a recording holds for this call."""

import collections
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from autograd_lite._compile.capture.error_state import ERROR_STATE, raises_on_errors
from autograd_lite._compile.capture.observe.places import ATOMS, Place, item_of, same, same_content
from autograd_lite._compile.capture.observe.reachable import Reachable
from autograd_lite._compile.capture.record.recording import Kind, Recording, Source
from autograd_lite._compile.capture.record.script import Script
from autograd_lite._compile.capture.record.stand_ins import OPERATORS
from autograd_lite._compile.runtime import threads
from autograd_lite._core import TAPE, mode
from autograd_lite._objects.tree import Structure, is_record
from autograd_lite._ops.elementwise import astype, divide, power
from autograd_lite._program.program import Instruction, Program, Var
from autograd_lite._program.recorder import Capture
from autograd_lite._tensor.mutability import ELEMENT, READ_ONLY, is_scalar
from autograd_lite._tensor.tensor import as_array


class Guard:
    """Writes the checks into a script.

    Attributes:
        expressions: How the script can then refer to each `Capture` and each input `Var`.
    """

    def __init__(self, script: Script, recording: Recording, reachable: Reachable) -> None:
        self.expressions: dict[Any, str] = {}
        self._script, self._recording, self._reachable = script, recording, reachable
        self._captures = {id(capture.tensor): capture for capture in recording.captures}
        # Any tensor will do for a source, unless the function also reaches that one by itself.
        given = {id(source.value) for source in recording.sources if source.kind is Kind.TENSOR}
        self._replaceable = {key for key in given if not reachable.references[key]}
        self._fixed = frozenset(self._captures.keys() - self._replaceable)
        self._written = frozenset(id(capture.tensor) for capture in recording.writes)

        script.miss_if(
            f"{script.name(mode)}.no_grad_level {'>=' if mode.no_grad_level < 0 else '<'} 0"
        )
        script.miss_if(f"{script.name(threads)}.count != {threads.count}")
        state, raises = script.call(ERROR_STATE.get, "None"), script.call(raises_on_errors)
        script.miss_if(f"{state} is not {script.name(ERROR_STATE.get(None))} and {raises}")
        for read in recording.settings:
            self._expect(script.call(read), read())
        self._check_sources()
        self._check_aliases()
        for capture in recording.captures:
            self._check_capture(capture)
        self._check_python_state()
        self._check_float_arithmetic()
        script.miss_if_absent()

    def _check_sources(self) -> None:
        sources, (args, kwargs) = self._recording.sources, self._recording.arguments.children
        names = [*self._unpack("args", args), *self._unpack("kwargs", kwargs)]
        names += [self._script.let(self._read(source.place)) for source in sources if source.place]
        for source, name in zip(sources, names, strict=True):
            if source.kind is Kind.CONSTANT:
                self._expect(name, source.value)
            elif source.kind is Kind.TENSOR:
                self._check_tensor(self._captures[id(source.value)], name)
            else:
                self.expressions[source] = name
                self.expressions[source.var] = self._check_array(source, name)

    def _unpack(self, expression: str, structure: Structure) -> Iterator[str]:
        """Check that a value has these containers, and yield a variable for each leaf."""
        script, (kind, keys, children, _) = self._script, structure
        if kind is None:
            yield expression
            return
        wrong_type = f"type({expression}) is not {script.name(kind)}"
        if kind is dict:  # as `flatten` also calls a defaultdict
            wrong_type += f" and type({expression}) is not {script.name(collections.defaultdict)}"
        if expression not in ("args", "kwargs"):
            script.miss_if(wrong_type)
        if is_record(kind):
            if kind.__dictoffset__:
                script.miss_if(f"len({expression}.__dict__) != {len(keys)}")
            parts = [f"getattr({expression}, {script.name(key)})" for key in keys]
        elif keys:
            script.miss_if(f"tuple({expression}) != {script.name(keys)}")
            parts = [f"{expression}[{script.name(key)}]" for key in keys]
        elif children:
            parts = script.unpack(expression, len(children))
        else:
            script.miss_if(expression)
            parts = []
        for part, child in zip(parts, children, strict=True):
            yield from self._unpack(part if part.isidentifier() else script.let(part), child)

    def _check_array(self, source: Source, name: str) -> str:
        """Check an array or a float, but for the dtype, which native code checks."""
        script, value = self._script, source.value
        script.miss_if(f"type({name}) is not {script.name(type(value))}")
        if source.kind is Kind.FLOAT:
            return name
        script.miss_if(f"{name}.shape != {value.shape}")
        plain = type(value) is np.ndarray and value.dtype.isnative
        return name if plain else script.let(script.call(as_array, name))

    def _check_tensor(self, capture: Capture, name: str) -> None:
        script, tensor = self._script, capture.tensor
        if capture in self.expressions:  # it was passed twice
            script.miss_if(f"{name} is not {self.expressions[capture]}")
            return
        if id(tensor) in self._fixed:
            self._expect(f"{name}._current()" if tensor._view else name, tensor)
            self._expect_presence(f"{name}._view", tensor._view)
            return
        self.expressions[capture] = name
        script.miss_if(f"type({name}) is not {script.name(type(tensor))}")
        if any(
            c.var.shape == tensor.shape for key, c in self._captures.items() if key in self._fixed
        ):
            script.miss_if(f"id({name}) in {script.name(self._fixed)}")
        if capture in self._recording.writes:
            script.miss_if(f"{name}._view is not None")
            script.miss_if(f"{name}._mutability in {script.name((ELEMENT, READ_ONLY))}")
        else:  # a view must not show what the call writes, and `_current` brings it up to date
            shows_write = f"id({name}._view.root) in {script.name(self._written)}"
            script.miss_if(
                f"{name}._view is not None and ({shows_write} or {name}._current() is None)"
            )
        if not tensor.ndim:
            script.miss_if(f"{script.call(is_scalar, name)} is not {is_scalar(tensor)}")
        script.miss_if(f"{name}._trace is not {script.name(TAPE)}")
        script.miss_if(f"{name}._data.shape != {capture.var.shape}")
        self._expect(f"{name}._layout", tensor._layout)

    def _check_aliases(self) -> None:
        """A passed tensor that the call changes must not be, or be shown by, another one."""
        recording = self._recording
        passed = {key: name for key, name in self.expressions.items() if type(key) is Capture}
        changed = [c for c in passed if c in recording.writes or c in recording.grads]
        if not changed or len(passed) < 2:
            return
        identities = ", ".join(f"id({name})" for name in passed.values())
        self._script.miss_if(f"len({{{identities}}}) != {len(passed)}")
        written = "".join(f"id({passed[c]}), " for c in changed if c in recording.writes)
        for capture, name in passed.items():
            if written and capture not in recording.writes:
                self._script.miss_if(f"{name}._view and id({name}._view.root) in ({written})")

    def _check_capture(self, capture: Capture) -> None:
        """Check whether a tensor is tracked, and whether it has a gradient if that matters."""
        name = self.expressions.setdefault(capture, self._script.name(capture.tensor))
        self.expressions[capture.var] = f"{name}._data"
        self._expect_presence(f"{name}._node", capture.node)
        gets_gradient = capture in self._recording.grads and capture.node
        if gets_gradient and id(capture.tensor) in self._replaceable:
            self._script.miss_if(f"{name}._node.op is not None")  # it must be a leaf
        if capture.grad_read:
            self._expect_presence(f"{name}._grad", capture.grad_var)
            self.expressions[capture.grad_var] = f"{name}._grad._data"

    def _check_python_state(self) -> None:
        script, state = self._script, self._reachable
        inputs = {source.place.identity for source in self._recording.sources if source.place}
        items: dict[Any, str] = {}  # unpacking checks a length too, and reads a list soonest
        for live, _, kept in state.containers:
            ordered = id(live) in state.ordered and len(kept) > (type(live) is dict)
            if not kept or not (ordered or type(live) is list):
                script.miss_if(f"len({script.name(live)}) != {len(kept)}")
                continue
            names = script.unpack(script.name(live), len(kept))
            if ordered:
                pairs = zip(names, map(script.name, kept), strict=True)
                script.miss_if(" or ".join(f"{name} is not {key}" for name, key in pairs))
            else:
                items |= {(id(live), i): name for i, name in enumerate(names)}
        for identity, (place, value) in state.places.items():
            if identity not in inputs:
                self._expect(items.get(identity) or self._read(place), value)
        for place in state.unset.values():
            if not place.attribute:
                script.miss_if(f"{script.name(place.key)} in {script.name(place.holder)}")
        for live, _, kept in state.contents:
            script.miss_if(f"not {script.call(same_content, script.name(live), script.name(kept))}")

    def _check_float_arithmetic(self) -> None:
        """Repeat the comparisons that Python read, and what it would refuse, such as 1 / 0.0."""
        script, recording = self._script, self._recording
        steps, known = recording.program.instructions, dict(self.expressions)
        risky = [step.outputs[0] for step in steps if _can_raise_in_python(step)]
        needed = Program([], steps, [*risky, *recording.conditions])
        for step in needed.without_dead_code(effects=False).instructions:
            function = (
                float if step.op is astype and step.outputs[0].weak else OPERATORS.get(step.op)
            )
            if function and all(x in known and not x.ndim for x in step.variables()):
                values = [known[x] if type(x) is Var else script.name(x) for x in step.operands]
                known[step.outputs[0]] = script.let(script.call(function, *values))
        for var in filter(known.__contains__, risky):
            script.miss_if(f"type({known[var]}) is not float")  # (-1.0) ** 0.5 is complex
        for var, answer in recording.conditions.items():
            script.miss_if(f"{'not ' * answer}{known[var]}")

    def _expect(self, expression: str, value: Any) -> None:
        script = self._script
        differs = f"{expression} is not {script.name(value)}"
        if issubclass(type(value), (*ATOMS, tuple)) and not isinstance(value, bool | None):
            differs += f" and not {script.call(same, expression, script.name(value))}"
        script.miss_if(differs)

    def _expect_presence(self, expression: str, value: Any) -> None:
        self._script.miss_if(f"{expression} is {'not None' if value is None else 'None'}")

    def _read(self, place: Place) -> str:
        name = self._script.name
        if type(place.holder) is Place:
            return self._script.call(item_of, self._read(place.holder), *map(str, place.key))
        if place.attribute and place.key == "__class__":
            return f"type({name(place.holder)})"
        if isinstance(place.holder, types.CellType):
            return f"{name(place.holder)}.cell_contents"
        if isinstance(place.holder, types.FunctionType):
            return f"{name(place.holder)}.__code__"
        if isinstance(place.holder, type):
            return f"{name(vars(place.holder))}[{name(place.key)}]"
        if place.attribute:
            return f"getattr({name(place.holder)}, {name(place.key)})"
        if (
            isinstance(place.holder, dict)
            and type(place.holder).__getitem__ is not dict.__getitem__
        ):
            return self._script.call(dict.__getitem__, name(place.holder), name(place.key))
        return f"{name(place.holder)}[{name(place.key)}]"


def _can_raise_in_python(step: Instruction) -> bool:
    divides = step.op is divide and type(step.operands[1]) is Var
    return step.outputs[0].weak and (divides or step.op is power)
