"""`Entry`: one recording, with a generated Python function that checks its guard and replays it.

The function is flat, so that a small step spends about a microsecond outside native code. Only
generated names appear in its source; every value, key and name of the user's is in its globals.
"""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograd_lite._compile import blocks, threads
from autograd_lite._compile.executable import Executable, canonical, fitted
from autograd_lite._compile.reachable import ATOMS, Place, Reachable, same, same_content
from autograd_lite._compile.recording import Kind, Recording, Result, Source
from autograd_lite._graph.mode import mode
from autograd_lite._graph.node import FREED, OUTPUT, Node
from autograd_lite._graph.program import Program, Var
from autograd_lite._ops.op import Interceptor, Op
from autograd_lite._tensor.recorder import Capture
from autograd_lite._tensor.tensor import TAPE, Tensor, as_array
from autograd_lite._tree import Structure, unflatten
from autograd_lite.errors import GradientError

MISS: Any = object()
"""What an entry returns, having done nothing, if its recording does not hold for this call."""


class _Code:
    """Lines of a function's body, and the objects that they refer to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._locals = 0

    def name(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"k{len(self._names)}"
            self.scope[self._names[id(value)]] = value
        return self._names[id(value)]

    def call(self, function: Any, *args: str) -> str:
        return f"{self.name(function)}({', '.join(args)})"

    def let(self, expression: str) -> str:
        self._locals += 1
        self.lines.append(f"v{self._locals} = {expression}")
        return f"v{self._locals}"

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return {self.name(MISS)}")

    def expect(self, expression: str, value: Any) -> None:
        name = self.name(value)
        if isinstance(value, (*ATOMS, tuple)) and value is not None and type(value) is not bool:
            self.miss_if(f"{expression} is not {name} and not {self.call(same, expression, name)}")
        else:
            self.miss_if(f"{expression} is not {name}")

    def read(self, place: Place) -> str:
        if isinstance(place.holder, types.CellType):
            return f"{self.name(place.holder)}.cell_contents"
        if place.attribute:
            return f"getattr({self.name(place.holder)}, {self.name(place.key)})"
        return f"{self.name(place.holder)}[{self.name(place.key)}]"

    def unpack(self, expression: str, structure: Structure) -> Iterator[str]:
        """Check that a value has these containers, and yield a variable for each leaf."""
        if structure.kind is None:
            yield expression
            return
        self.miss_if(f"type({expression}) is not {self.name(structure.kind)}")
        if issubclass(structure.kind, dict) and structure.keys:
            self.miss_if(f"tuple({expression}) != {self.name(structure.keys)}")
        else:
            self.miss_if(f"len({expression}) != {len(structure.children)}")
        for i, child in enumerate(structure.children):
            key = self.name(structure.keys[i]) if structure.keys else i
            yield from self.unpack(self.let(f"{expression}[{key}]"), child)


class Entry:
    """`replay(args, kwargs)` gives the function's result, or `MISS`."""

    def __init__(self, recording: Recording, structure: Structure, reachable: Reachable) -> None:
        self._code = code = _Code()
        self._variables: dict[Any, str] = {}  # by `Var` or `Capture`
        self._guard_sources(recording, structure, reachable)
        self._guard_state(recording, reachable)
        guard = len(code.lines)
        self._run(recording)
        body = [
            "try:",
            *[f"    {line}" for line in code.lines[:guard]],
            f"except (LookupError, AttributeError, ValueError): return {code.name(MISS)}",
            *code.lines[guard:],
        ]
        exec("\n    ".join(["def replay(args, kwargs):", *body]), code.scope)
        self.replay: Callable[[Any, Any], Any] = code.scope.pop("replay")
        self.reachable, self.structure = reachable, structure
        self.constants = [s.value if s.kind is Kind.CONSTANT else None for s in recording.sources]
        del self._code, self._variables

    def _guard_sources(
        self, recording: Recording, structure: Structure, reachable: Reachable
    ) -> None:
        code, variables = self._code, self._variables
        code.miss_if(f"{code.name(mode)}.paused {'>=' if mode.paused < 0 else '<'} 0")
        leaves = [
            *code.unpack("args", structure.children[0]),
            *code.unpack("kwargs", structure.children[1]),
        ]
        leaves += [code.let(code.read(s.place)) for s in recording.sources if s.place]
        captures = {id(capture.tensor): capture for capture in recording.captures}
        passed = {id(s.value) for s in recording.sources if s.kind is Kind.TENSOR}
        passed = {key for key in passed if not reachable.references[key]}
        fixed = code.name(frozenset(captures.keys() - passed))
        written = code.name(frozenset(id(capture.tensor) for capture in recording.writes))
        for source, name in zip(recording.sources, leaves, strict=True):
            if source.kind is Kind.CONSTANT:
                code.expect(name, source.value)
            elif source.kind is not Kind.TENSOR:
                variables[source.var] = self._guard_array(source, name)
            elif (capture := captures[id(source.value)]) in variables:
                code.miss_if(f"{name} is not {variables[capture]}")
            elif id(source.value) not in passed:  # the function also reaches it by itself
                code.expect(f"{name}._current()" if source.value._view else name, source.value)
                code.miss_if(f"{name}._view is {'None' if source.value._view else 'not None'}")
            else:
                variables[capture] = name
                code.miss_if(
                    f"type({name}) is not {code.name(type(source.value))} or id({name}) in {fixed}"
                )
                stale = (
                    "True" if capture in recording.writes else f"id({name}._view.root) in {written}"
                )
                code.miss_if(f"{name}._view is not None and ({stale} or {name}._current() is None)")
                code.miss_if(f"{name}._data.shape != {capture.var.shape}")
                code.miss_if(f"{name}._layout != {code.name(source.value._layout)}")
        changed = [variables[c] for c in (*recording.writes, *recording.grads) if c in variables]
        for name in dict.fromkeys(changed):
            for other in [v for key, v in variables.items() if type(key) is Capture and v != name]:
                code.miss_if(f"{name} is {other}")
        for capture in recording.captures:
            name = variables.get(capture) or code.name(capture.tensor)
            variables[capture], variables[capture.var] = name, f"{name}._data"
            code.miss_if(f"{name}._node is {'None' if capture.node else 'not None'}")
            if capture in recording.grads and capture.node and id(capture.tensor) in passed:
                code.miss_if(f"{name}._node.op is not None")
            if capture.grad_read:
                code.miss_if(f"{name}._grad is {'None' if capture.grad_var else 'not None'}")
                variables[capture.grad_var] = f"{name}._grad._data"

    def _guard_array(self, source: Source, name: str) -> str:
        code = self._code
        code.miss_if(f"type({name}) is not {code.name(type(source.value))}")
        if source.kind is Kind.FLOAT:
            return name
        code.miss_if(f"{name}.shape != {source.value.shape}")
        plain = type(source.value) is np.ndarray and source.value.dtype.isnative
        return name if plain else code.let(code.call(as_array, name))

    def _guard_state(self, recording: Recording, reachable: Reachable) -> None:
        code = self._code
        code.miss_if(f"{code.name(threads)}.count != {threads.count}")
        moving = {
            source.place.identity: source.value for source in recording.sources if source.place
        }
        for live, _, kept in reachable.containers:
            code.miss_if(f"len({code.name(live)}) != {len(kept)}")
        for identity, (place, value) in reachable.places.items():
            if identity not in moving:
                code.expect(code.read(place), value)
        for live, _, kept in reachable.contents:
            code.miss_if(f"not {code.call(same_content, code.name(live), code.name(kept))}")

    def _run(self, recording: Recording) -> None:
        """Call the executable, then hand its outputs to their tensors and results."""
        code, variables, inputs = self._code, self._variables, recording.program.inputs
        outputs: list[Any] = list(recording.writes.values())
        replaces = {i: inputs.index(capture.var) for i, capture in enumerate(recording.writes)}
        arrays = [variables[var] for var in inputs]
        owners = {inputs.index(capture.var): variables[capture] for capture in recording.captures}
        finish = []
        for capture, grad in recording.grads.items():
            name, holder = variables[capture], "None"
            if grad is not None:  # reuse the last gradient's tensor if nobody else has it
                holder = code.let("None" if capture.grad_read else f"{name}._grad")
                fresh = code.call(functools.partial(_fresh_gradient, capture.var))
                code.lines.append(
                    f"if {holder} is None or {code.call(sys.getrefcount, holder)} != {_UNSHARED}: "
                    f"{holder} = {fresh}"
                )
                owners[len(arrays)] = holder
                outputs.append(grad)
                arrays.append(f"{holder}._data")
            finish.append(f"{name}._grad = {holder}")
        protected = range(len(replaces), len(outputs))

        def output(value: Any) -> str:
            outputs.append(value)
            make = np.empty if value.size < blocks.SMALL else blocks.empty
            arrays.append(
                code.let(code.call(make, str(value.shape), code.name(canonical(value.dtype))))
            )
            return arrays[-1]

        def tensor(value: Any) -> str:
            return code.call(
                TAPE.tensor, output(value) if type(value) is Var else code.name(np.asarray(value))
            )

        def result(r: Result) -> str:
            if r.kind is Kind.CONSTANT or type(r.value) is Capture:
                return code.name(r.value) if r.kind is Kind.CONSTANT else variables[r.value]
            if r.kind is not Kind.TENSOR:
                return output(r.value) + (
                    ".item()" if r.kind is Kind.FLOAT else "[()]" * (not r.value.shape)
                )
            name, cell = f"r{len(finish)}", r.tensor
            assert cell is not None
            finish.append(f"{name} = {tensor(r.value)}")
            extras = {
                "_name": cell._name,
                "_layout": cell._layout,
                "_node": cell._node and Node(cell.shape, cell.dtype, FREED),
            }
            finish.extend(
                f"{name}.{key} = {code.name(value)}" for key, value in extras.items() if value
            )
            finish.extend([f"{name}._grad = {tensor(r.grad)}"] if r.grad is not None else [])
            return name

        names = {id(r): result(r) for r in {id(r): r for r in recording.results}.values()}
        if recording.reverse is not None:
            kept = {c.var for c in recording.captures if c not in recording.writes}
            residuals = [
                variables[var] if var in kept else output(var) for var in recording.residuals
            ]
            groups = [
                [names[id(r)] for r in recording.tracked],
                [variables[c] for c in recording.leaves],
                residuals,
            ]
            finish.append(
                code.call(
                    _Backward(recording.reverse).attach, *[f"[{', '.join(g)}]" for g in groups]
                )
            )
        self.executable = Executable(
            Program(inputs, recording.program.instructions, outputs), replaces, protected
        )
        packed = f"({''.join(f'{array}, ' for array in arrays)})"
        holders = f"{{{', '.join(f'{slot}: {name}' for slot, name in owners.items())}}}"
        retry = code.call(
            functools.partial(_repair_and_run, self.executable), f"[*{packed}]", holders
        )
        code.miss_if(f"{code.call(self.executable.run, packed)} is not None and not {retry}")
        values = [names[id(r)] for r in recording.results]
        whole = (
            values[0]
            if recording.structure.kind is None
            else code.call(unflatten, code.name(recording.structure), f"[{', '.join(values)}]")
        )
        code.lines += [*finish, f"return {whole}"]


def _count_references() -> int:
    """What `getrefcount` says of a local variable's object that one attribute also holds."""
    holder = [object()]
    local = holder[0]
    return sys.getrefcount(local)


_UNSHARED = _count_references()


def _fresh_gradient(var: Var) -> Tensor:
    return TAPE.tensor(blocks.leased(var.shape, var.dtype))


def _repair_and_run(executable: Executable, arrays: list[Any], owners: dict[int, Tensor]) -> bool:
    """Copy the arrays that are laid out wrongly, or that others can see, and run again.

    Returns False if one has the wrong shape or dtype, for which only a new recording will do.
    """
    for array, var in zip(arrays, executable.slots, strict=True):
        if isinstance(array, Interceptor) or not isinstance(array, np.ndarray | float):
            return False
        if (np.shape(array), np.result_type(array)) != (var.shape, var.dtype):
            return False
    del array
    for slot, var in enumerate(executable.slots):
        if slot in executable.owned:
            arrays[slot] = None
            owner = owners[slot]
            if type(owner._data.base) is not blocks.Lease or sys.getrefcount(owner._data) > 2:
                copy = blocks.leased(var.shape, var.dtype)
                copy[...] = owner._data
                owner._data = copy
                del copy
        elif not var.weak or type(arrays[slot]) is not np.ndarray:
            arrays[slot] = fitted(arrays[slot], var)
            if slot in owners and owners[slot]._view is None:
                owners[slot]._data = arrays[slot]  # the same values, so later calls need no copy
    packed = tuple([owners[slot]._data if x is None else x for slot, x in enumerate(arrays)])
    return executable.run(packed) is None


class _Backward:
    """The compiled backward pass of a function whose results are tracked."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._op = Op(
            "compiled", lambda: None, backward=lambda g, out: self._run(g, out), multiple=True
        )

    @functools.cached_property
    def _executable(self) -> Executable:
        return Executable(self._program)

    def _run(self, gradients: tuple[Any, ...], residuals: list[Any] | None) -> list[np.ndarray]:
        if residuals is None or any(isinstance(g, Interceptor) for g in gradients):
            raise GradientError(
                "a compiled function's backward pass has no formulas. Call the plain function."
            )
        return self._executable([*residuals, *gradients])

    def attach(self, results: list[Tensor], leaves: list[Tensor], residuals: list[Any]) -> None:
        """Make the results one node of the graph."""
        shapes, dtypes = tuple(r.shape for r in results), tuple(r.dtype for r in results)
        sources = [leaf._node for leaf in leaves]
        saved = [*[None] * len(leaves), residuals]
        node = Node(shapes, dtypes, self._op, {}, sources, [True] * len(leaves), saved, mode.scope)
        for i, result in enumerate(results):
            result._adopt(
                Node(
                    result.shape,
                    result.dtype,
                    OUTPUT,
                    {"index": i},
                    (node,),
                    (True,),
                    [],
                    mode.scope,
                )
            )
