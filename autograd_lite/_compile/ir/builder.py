"""A small builder of LLVM IR, with NumPy's dtypes for types and Python's operators on values."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from autograd_lite._core.dtypes import is_float

BOOL, BYTE, INT32, INT64 = map(np.dtype, (bool, np.uint8, np.int32, np.int64))
POINTER = np.dtype(object)


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    special = {"f4": "float", "f8": "double", "b1": "i1", "O8": "ptr"}
    name = special.get(f"{dtype.kind}{dtype.itemsize}", f"i{8 * dtype.itemsize}")
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _operator(floating: str, signed: str, unsigned: str | None = None) -> Callable[[Any, Any], Val]:
    def apply(self: Val, other: Any) -> Val:
        kind = self.dtype.kind
        opcode = floating if kind == "f" else signed if kind == "i" else unsigned or signed
        other = self.like(other)
        dtype = BOOL if "cmp" in opcode else self.dtype
        return self.fn.emit(dtype, self.lanes, f"{opcode} {self}, {other.name}")

    return apply


class Val:
    """A scalar or a vector in a function. Python numbers beside it take its type."""

    __slots__ = ("dtype", "fn", "lanes", "name")

    def __init__(self, fn: Function, dtype: np.dtype, lanes: int, name: str) -> None:
        self.fn, self.dtype, self.lanes, self.name = fn, dtype, lanes, name

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def like(self, other: Any) -> Val:
        return other if isinstance(other, Val) else self.fn.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __truediv__ = _operator("fsub", "sub"), _operator("fdiv", "")
    __floordiv__, __mod__ = _operator("", "udiv"), _operator("", "urem")  # of counts
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    def __rsub__(self, other: Any) -> Val:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Val:
        return self.like(other) / self

    def __neg__(self) -> Val:
        return (
            self.fn.emit(self.dtype, self.lanes, f"fneg {self}")
            if is_float(self.dtype)
            else 0 - self
        )

    def __invert__(self) -> Val:
        return self ^ -1

    def choose(self, yes: Any, no: Any) -> Val:
        """`yes` where this holds, and `no` elsewhere."""
        model = yes if isinstance(yes, Val) else no
        text = f"select {self}, {model.like(yes)}, {model.like(no)}"
        return self.fn.emit(model.dtype, model.lanes, text)

    def call(self, intrinsic: str, *others: Any) -> Val:
        """An LLVM intrinsic whose arguments and result all have this type."""
        args = [self, *map(self.like, others)]
        return self.fn.call(f"llvm.{intrinsic}.{_suffix(self)}", args, self.dtype, self.lanes)

    def fma(self, factor: Any, term: Any) -> Val:
        return self.call("fmuladd", factor, term)

    def convert(self, opcode: str, dtype: np.dtype) -> Val:
        return self.fn.emit(dtype, self.lanes, f"{opcode} {self} to {type_name(dtype, self.lanes)}")

    def astype(self, dtype: np.dtype) -> Val:
        """As NumPy converts."""
        have, want = self.dtype, dtype
        if want == BOOL and have != BOOL:
            return self.differs(0)
        if type_name(have) == type_name(want):
            return Val(self.fn, want, self.lanes, self.name)
        if is_float(have) and is_float(want):
            return self.convert("fpext" if want.itemsize == 8 else "fptrunc", want)
        if is_float(have):  # through a signed type, so that negative values wrap around
            middle = INT64 if want.itemsize == 8 or want == np.uint32 else INT32
            whole = self.convert("fptosi", middle)
            if want == np.uint64:
                whole = (self < 0).choose(whole, self.convert("fptoui", middle))
            return self.fn.emit(middle, self.lanes, f"freeze {whole}").astype(want)
        if is_float(want):
            if have == BOOL:
                return self.choose(self.fn.constant(1, want, self.lanes), 0)
            return self.convert("sitofp" if have.kind == "i" else "uitofp", want)
        if want.itemsize < have.itemsize:
            return self.convert("trunc", want)
        return self.convert("sext" if have.kind == "i" else "zext", want)

    def shuffle(self, other: Val, picks: Sequence[int]) -> Val:
        """Chosen lanes of this vector and `other`, laid end to end."""
        if len(picks) == 1:
            return self.fn.emit(self.dtype, 1, f"extractelement {self}, i32 {picks[0]}")
        text = f"shufflevector {self}, {other}, {self.fn.vector(picks, INT32)}"
        return self.fn.emit(self.dtype, len(picks), text)

    def any(self) -> Val:
        if self.lanes == 1:
            return self
        return self.fn.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL)

    def splat(self, lanes: int) -> Val:
        if lanes == self.lanes:
            return self
        kind = type_name(self.dtype, lanes)
        first = self.fn.emit(self.dtype, lanes, f"insertelement {kind} poison, {self}, i32 0")
        text = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.fn.emit(self.dtype, lanes, text)

    # Pointers. Offsets count bytes, and a boolean is a byte in memory.

    def plus(self, offset: Any) -> Val:
        if isinstance(offset, Val):
            return self.fn.emit(POINTER, offset.lanes, f"getelementptr i8, {self}, {offset}")
        return (
            self.fn.emit(POINTER, 1, f"getelementptr i8, {self}, i64 {offset}") if offset else self
        )

    def load(self, dtype: np.dtype, lanes: int = 1, count: int | None = None) -> Val:
        """Read the first `count` lanes; the rest are 0. A vector of pointers gathers."""
        if dtype == BOOL:
            return self.load(BYTE, lanes, count).differs(0)
        if self.lanes == 1 and count in (None, lanes):
            return self.fn.emit(
                dtype, lanes, f"load {type_name(dtype, lanes)}, {self}, align {dtype.itemsize}"
            )
        zeros = self.fn.constant(0, dtype, lanes)
        mask = self.fn.first_lanes(count or lanes, lanes)
        return self._masked("load", "gather", zeros, mask, lambda *middle: [self, *middle, zeros])

    def load_spaced(self, dtype: np.dtype, lanes: int, count: int, step: int) -> Val:
        """Read every `step`th element. For a small step this is much faster than a gather."""
        places, start = _spaced(count, step)
        wide = self.plus(start * dtype.itemsize).load(dtype, lanes * abs(step), max(places) + 1)
        return wide.shuffle(wide, places + places[-1:] * (lanes - count))

    def store_spaced(self, value: Val, count: int, step: int) -> None:
        """Write every `step`th element, and leave those between alone."""
        if count == 1:
            return self.store(value, 1)
        places, start = _spaced(count, step)
        value, width = value.astype(BYTE) if value.dtype == BOOL else value, value.lanes * abs(step)
        wide = value.shuffle(value, [places.index(i) if i in places else 0 for i in range(width)])
        mask = self.fn.vector([i in places for i in range(width)], BOOL)
        first = self.plus(start * value.dtype.itemsize)
        first._masked("store", "scatter", wide, mask, lambda *middle: [wide, first, *middle])

    def store(self, value: Val, count: int | None = None) -> None:
        """Write the first `count` lanes. A vector of pointers scatters."""
        value = value.astype(BYTE) if value.dtype == BOOL else value
        if self.lanes == count == 1 < value.lanes:
            # LLVM would store one masked lane of a narrowed vector at its earlier, greater width.
            value = value.shuffle(value, [0])
        if self.lanes == 1 and count in (None, value.lanes):
            self.fn.do(f"store {value}, {self}, align {value.dtype.itemsize}")
        else:
            mask = self.fn.first_lanes(count or value.lanes, value.lanes)
            self._masked("store", "scatter", value, mask, lambda *middle: [value, self, *middle])

    def _masked(self, plain: str, spread: str, value: Val, mask: Val, args: Any) -> Val:
        verb, pointers = (plain, "p0") if self.lanes == 1 else (spread, f"v{self.lanes}p0")
        arguments = args(self.fn.constant(value.dtype.itemsize, INT32), mask)
        name = f"llvm.masked.{verb}.{_suffix(value)}.{pointers}"
        return self.fn.call(name, arguments, value.dtype if plain == "load" else None, value.lanes)

    def prefetch(self, write: bool = False, level: int = 1) -> None:
        hints = [self.fn.constant(n, INT32) for n in (write, 4 - level, 1)]
        self.fn.call("llvm.prefetch.p0", [self, *hints], None)

    def atomic_load(self) -> Val:
        return self.fn.emit(INT64, 1, f"load atomic i64, {self} seq_cst, align 8")

    def atomic(self, update: str, operand: Any) -> Val:
        """Apply "add", "xchg" or the like to a 64-bit word, and return what it held."""
        operand = operand if isinstance(operand, Val) else self.fn.constant(operand, INT64)
        return self.fn.emit(INT64, 1, f"atomicrmw {update} {self}, {operand} seq_cst")


def _spaced(count: int, step: int) -> tuple[list[int], int]:
    """Where `count` elements lie from the lowest of them, and where that lies from the first."""
    start = min(step * (count - 1), 0)
    return [lane * step - start for lane in range(count)], start


def _suffix(value: Val) -> str:
    element = f"f{8 * value.dtype.itemsize}" if is_float(value) else type_name(value.dtype)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"


def _literal(value: Any, dtype: np.dtype) -> str:
    if is_float(dtype):  # LLVM spells every float as the bits of the equal double
        return f"0x{struct.unpack('Q', struct.pack('d', float(dtype.type(value))))[0]:016X}"
    if dtype == BOOL:
        return "true" if value else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(value) + half) % (2 * half) - half)


class Function:
    """A function under construction. `declarations` collects the intrinsics that it calls."""

    def __init__(self, name: str, parameters: Sequence[np.dtype], declarations: set[str]) -> None:
        self.name, self.declarations = name, declarations
        self.parameters = [Val(self, dtype, 1, f"%p{i}") for i, dtype in enumerate(parameters)]
        self._lines: list[str] = []
        self._block = "entry"
        self._names = 0
        self._helpers: list[Function] = []

    def text(self) -> str:
        """The IR. Every function returns a 64-bit status, 0 unless it calls `leave`."""
        head = f"define i64 @{self.name}({', '.join(map(str, self.parameters))}) #0 {{\nentry:"
        return "\n".join([head, *self._lines, "ret i64 0\n}", *map(Function.text, self._helpers)])

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def do(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, dtype: np.dtype, lanes: int, text: str) -> Val:
        name = f"%{self._fresh()}"
        self._lines.append(f"{name} = {text}")
        return Val(self, dtype, lanes, name)

    def constant(self, value: Any, dtype: np.dtype, lanes: int = 1) -> Val:
        literal = _literal(value, dtype)
        return Val(
            self, dtype, lanes, literal if lanes == 1 else f"splat ({type_name(dtype)} {literal})"
        )

    def vector(self, values: Sequence[Any], dtype: np.dtype) -> Val:
        return Val(self, dtype, len(values), _vector_literal(tuple(values), dtype))

    def first_lanes(self, count: int, lanes: int) -> Val:
        return self.vector([lane < count for lane in range(lanes)], BOOL)

    def call(
        self, callee: str | Val, args: Sequence[Val], dtype: np.dtype | None, lanes: int = 1
    ) -> Any:
        """Call an intrinsic, a function of this module, or a pointer."""
        result = "void" if dtype is None else type_name(dtype, lanes)
        if isinstance(callee, str) and callee.startswith("llvm."):
            types = ", ".join(type_name(arg.dtype, arg.lanes) for arg in args)
            self.declarations.add(f"declare {result} @{callee}({types})")
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        text = f"call {result} {target}({', '.join(map(str, args))})"
        return self.do(text) if dtype is None else self.emit(dtype, lanes, text)

    def subroutine(
        self, pointers: int, body: Callable[[Function, list[Val]], None]
    ) -> Callable[[Sequence[Val]], Any]:
        """`body(function, pointers)` as a function of its own, with this one's parameters too.

        Its constants then cannot take registers from the loops around a call.
        """
        types = [x.dtype for x in self.parameters]
        helper = Function(
            f"{self.name}.{self._fresh()}", types + [POINTER] * pointers, self.declarations
        )
        body(helper, helper.parameters[len(types) :])
        self._helpers.append(helper)
        return lambda args: self.call(helper.name, [*self.parameters, *args], INT64)

    def side_by_side(self, count: int, body: Callable[[int], Any]) -> None:
        """Interleave independent, branch-free copies of `body`, so that their latencies overlap."""
        lines, copies = self._lines, []
        for number in range(count):
            self._lines = []
            body(number)
            copies.append(self._lines)
        self._lines = lines + [line for step in zip_longest(*copies) for line in step if line]

    def stack(self, nbytes: int) -> Val:
        """A pointer to memory of this call's own."""
        name = f"%{self._fresh()}"
        self._lines.insert(0, f"{name} = alloca i8, i64 {nbytes}, align 64")
        return Val(self, POINTER, 1, name)

    def _enter(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def leave(self, status: Any) -> None:
        self.do(f"ret {status if isinstance(status, Val) else self.constant(status, INT64)}")
        self._enter(self._fresh())

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        inside, after = self._fresh(), self._fresh()
        self.do(f"br {condition}, label %{inside}, label %{after}")
        self._enter(inside)
        yield
        self.do(f"br label %{after}")
        self._enter(after)

    def repeat(self, body: Callable[..., Sequence[Val]], *initial: Val) -> Sequence[Val]:
        """Run `again, *state = body(*state)` until `again` is false, and return the last state."""
        top, after, before = self._fresh(), self._fresh(), self._block
        self.do(f"br label %{top}")
        self._enter(top)
        state = [Val(self, value.dtype, value.lanes, f"%{self._fresh()}") for value in initial]
        self.do(placeholder := f"; {top}")
        again, *final = body(*state)
        at = len(self._lines) - 1 - self._lines[::-1].index(placeholder)
        self._lines[at] = "\n".join(
            f"{now.name} = phi {type_name(now.dtype, now.lanes)} [{first.name}, %{before}], "
            f"[{last.name}, %{self._block}]"
            for now, first, last in zip(state, initial, final, strict=True)
        )
        self.do(f"br {again}, label %{top}, label %{after}")
        self._enter(after)
        return final

    def loop(
        self, start: Any, stop: Any, body: Callable[..., Any], state: Sequence[Val] = ()
    ) -> Sequence[Val]:
        """`state = body(index, state)` for index in range(start, stop), which must not be empty."""
        if type(start) is int and type(stop) is int and stop == start + 1:
            return body(start, state) or ()

        def step(index: Val, *now: Val) -> list[Val]:
            new = body(index, now) or ()
            following = index + 1
            return [following.differs(stop), following, *new]

        first = start if isinstance(start, Val) else self.constant(start, INT64)
        return self.repeat(step, first, *state)[1:]


@functools.lru_cache(maxsize=1024)
def _vector_literal(values: tuple[Any, ...], dtype: np.dtype) -> str:
    return f"<{', '.join(f'{type_name(dtype)} {_literal(value, dtype)}' for value in values)}>"
