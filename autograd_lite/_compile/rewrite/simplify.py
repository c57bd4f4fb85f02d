"""Common subexpressions, algebraic identities, and the form that lowering takes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autograd_lite._compile.rewrite.complexes import in_real_numbers
from autograd_lite._compile.rewrite.merge_sums import merge_sums
from autograd_lite._core import ELEMENTWISE, Op, Shape
from autograd_lite._core.dtypes import is_exact, is_float
from autograd_lite._ops import elementwise as ew
from autograd_lite._ops.indexing import Key, set_slice, slice_, unslice
from autograd_lite._ops.products import matmul
from autograd_lite._ops.shapes import broadcast_to, reshape, transpose
from autograd_lite._program.builder import Builder
from autograd_lite._program.program import Instruction, Program, Var


def _assemble(*parts: np.ndarray, keys: Sequence[Key], shape: Shape) -> np.ndarray:
    out = np.zeros(shape, parts[0].dtype)
    for part, key in zip(parts, keys, strict=True):
        out[key] = part
    return out


assemble = Op("assemble", _assemble, infer=lambda *parts, keys, shape: (shape, parts[0].dtype))
"""Zeros with parts written to slices that do not overlap: the gradient of a split."""


def simplify(program: Program) -> tuple[Program, list[np.ndarray]]:
    """The program as lowering takes it, and the constants that became its last inputs."""
    program = _Rewriter(in_real_numbers(program)).run()
    if (merged := merge_sums(program)) is not program:
        program = _Rewriter(merged).run()
    constants: list[np.ndarray] = []
    return _with_own_outputs(_with_constant_inputs(program, constants)), constants


def frozen(value: Any) -> Hashable:
    """A key that is equal for two operands or options only if they mean the same."""
    if type(value) is int or isinstance(value, np.dtype):  # first, since eager mode asks often
        return value
    if isinstance(value, (tuple, list)):
        return tuple(map(frozen, value))
    if isinstance(value, (float, complex, slice, bool, np.generic)):
        return repr(value)
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, value.tobytes()) if value.size <= 4096 else id(value)
    return value if isinstance(value, Hashable) else id(value)


class _Rewriter(Builder):
    """Copies a program, sharing common subexpressions and applying algebraic identities."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.inputs)
        self.source = program.without_dead_code()
        self.seen: dict[Hashable, Sequence[Var]] = {}
        self.uses = self.source.uses()

    def run(self) -> Program:
        renamed: dict[Var, Var] = {}
        for old in self.source.instructions:
            outputs = self.copy(old, _renamed(old.operands, renamed))
            for before, after in zip(old.outputs, outputs, strict=True):
                renamed[before] = after
                self.uses[after] += self.uses[before]
        return self.finish(_renamed(self.source.outputs, renamed)).without_dead_code()

    def add(self, op: Op, operands: Sequence[Any], options: Any, outputs: Sequence[Var]) -> Any:
        """Gives an equal value if there is one already, or else variables like `outputs`."""
        simpler = None if op.multiple else self.simpler(op, operands, options, outputs[0])
        if simpler is not None:
            return [simpler]
        key = (op, frozen(operands), frozen(tuple(options.items())))
        if op.effectful or key not in self.seen:
            fresh = [Var(var.shape, var.dtype, var.weak) for var in outputs]
            self.seen[key] = super().add(op, operands, options, fresh)
        return self.seen[key]

    def simpler(self, op: Op, operands: Sequence[Any], options: Any, out: Var) -> Var | None:
        """An equal value that is cheaper to compute, if there is one."""

        def unchanged(x: Any) -> bool:
            return type(x) is Var and (x.shape, x.dtype, x.weak) == (out.shape, out.dtype, out.weak)

        x = operands[0] if operands else None
        if op in (ew.stop_gradient, ew.astype, reshape, broadcast_to) and unchanged(x):
            return x
        if op is ew.multiply:
            for one, other in (operands, operands[::-1]):
                if type(one) is not Var and unchanged(other) and np.all(one == 1):
                    return other
        if op is ew.zero_wins and unchanged(product := operands[1]):
            if _cannot_make_nan(x, product):
                return product
            masked = _made_by(product, ew.multiply)
            if (
                masked
                and masked.operands[1] is x
                and x.dtype == bool
                and unchanged(masked.operands[0])
            ):
                return self.emit(ew.where, x, masked.operands[0], 0)
        if op is reshape and (inner := _made_by(x, reshape)):
            return self.emit(reshape, inner.operands[0], shape=out.shape)
        if op is transpose:
            return self.transposed(x, options["axes"])
        if op is ew.add and all(map(unchanged, operands)):
            return self.assembled(operands, out.shape)
        return None

    def transposed(self, x: Any, axes: Shape) -> Var | None:
        """Cancel transposes, and let a product come out in the order in which it is wanted."""
        if axes == tuple(range(len(axes))):
            return x
        if inner := _made_by(x, transpose):
            composed = tuple(inner.options["axes"][axis] for axis in axes)
            return self.emit(transpose, inner.operands[0], axes=composed)
        if axes != (1, 0):
            return None
        terms = []
        while self.uses[x] == 1 and (inner := _made_by(x, ew.add)):
            x, term = inner.operands
            if type(x) is not Var:
                return None
            terms.append(term)
        products = [_made_by(term, matmul) for term in (x, *reversed(terms))]
        if not all(p and self.uses[p.outputs[0]] == 1 and p.outputs[0].ndim == 2 for p in products):
            return None
        total = None
        for product in filter(None, products):
            a, b = (
                self.emit(transpose, y, axes=axes) if type(y) is Var else y.T
                for y in product.operands
            )
            term = self.emit(matmul, b, a)
            total = term if total is None else self.emit(ew.add, total, term)
        return total

    def assembled(self, terms: Sequence[Var], shape: Shape) -> Var | None:
        """Add slices' gradients by writing them side by side, if they do not overlap."""
        sides = []
        for term in terms:
            source = _made_by(term, unslice) or _made_by(term, assemble)
            if source is None or len(source.operands) > 1024:
                return None
            sides.append((source.operands, source.options.get("keys") or [source.options["key"]]))
        (left, left_keys), (right, right_keys) = sides
        if any(_overlap(a, b, shape) for a in left_keys for b in right_keys):
            return None
        return self.emit(assemble, *left, *right, keys=(*left_keys, *right_keys), shape=shape)


def _renamed(values: Sequence[Any], names: dict[Var, Var]) -> list[Any]:
    return [names.get(x, x) if type(x) is Var else x for x in values]


def _made_by(x: Any, op: Op) -> Instruction | None:
    return x.source if type(x) is Var and x.source and x.source.op is op else None


def _cannot_make_nan(g: Any, product: Var) -> bool:
    """Whether `product` cannot be a NaN that a zero in `g` should beat."""
    if type(g) is not Var:
        return bool(np.all(g != 0))
    chosen = _made_by(product, ew.where)
    return chosen is not None and all(x is g or type(x) is int for x in chosen.operands[1:])


def _overlap(first: Key, second: Key, shape: Shape) -> bool:
    """False only if two slices certainly share no element."""
    keys = ([entry for entry in key if entry is not None] for key in (first, second))
    for size, *entries in zip(shape, *keys, strict=False):
        a, b = (
            range(size)[e] if type(e) is slice else range(e % size, e % size + 1) for e in entries
        )
        if (
            not a
            or not b
            or max(a[0], a[-1]) < min(b[0], b[-1])
            or max(b[0], b[-1]) < min(a[0], a[-1])
        ):
            return False
    return True


def _with_constant_inputs(program: Program, constants: list[np.ndarray]) -> Program:
    """Turn constant arrays into scalars where they are uniform, and otherwise into inputs."""
    builder = Builder(program.inputs)
    known: dict[Hashable, Var] = {}

    def variable(value: Any) -> Var:
        array = np.asarray(value)
        key = frozen(array)
        if key not in known:
            var = known[key] = Var(array.shape, array.dtype)
            if _is_uniform(array):
                builder.add(broadcast_to, [array.flat[0]], {"shape": var.shape}, [var])
            else:
                builder.program.inputs.append(var)
                constants.append(np.array(array, order="C"))
        return known[key]

    for old in program.instructions:
        builder.line, operands = old.line, []
        for x in old.operands:
            scalars = old.op.family is ELEMENTWISE and not old.op.effectful
            if isinstance(x, np.ndarray) and scalars and _is_uniform(x) and _spans(old):
                x = x.flat[0]
            elif isinstance(x, np.ndarray) or (isinstance(x, np.generic) and not scalars):
                x = variable(x)
            operands.append(x)
        builder.copy(old, operands)
    return builder.finish([x if type(x) is Var else variable(x) for x in program.outputs])


def _spans(instruction: Instruction) -> bool:
    """Whether its variables alone give an elementwise result its shape."""
    return any(x.shape == instruction.outputs[0].shape for x in instruction.variables())


def _is_uniform(array: np.ndarray) -> bool:
    if array.size == 0 or not (is_float(array) or is_exact(array)) or array.itemsize > 8:
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


def _with_own_outputs(program: Program) -> Program:
    """Make each output a copy of its own, right where its value is made. Fusion removes the cost.

    Later instructions read the copy, so that the original needs no memory. Python objects, which
    scratch memory cannot hold, all become further outputs.
    """
    outputs = list(program.outputs)
    wanted = set(outputs)
    for instruction in program.instructions:
        outputs += [x for x in instruction.outputs if x.dtype.hasobject and x not in wanted]
    places: dict[Var, list[int]] = {}
    for place, var in enumerate(outputs):
        places.setdefault(var, []).append(place)
    builder = Builder(program.inputs)
    renamed: dict[Var, Var] = {}

    def copy_out(variables: Sequence[Var], source: Instruction | None) -> None:
        for var in variables:
            for place in places.get(var, ())[source is not None and var.dtype.hasobject :]:
                copy = outputs[place] = Var(var.shape, var.dtype, var.weak)
                builder.add(ew.astype, [var], {"dtype": var.dtype}, [copy])
                if source and source.op not in (broadcast_to, slice_, set_slice):
                    renamed[var] = copy

    copy_out(program.inputs, None)
    for old in program.instructions:
        copy_out(builder.copy(old, _renamed(old.operands, renamed)), old)
    return builder.finish(outputs)
