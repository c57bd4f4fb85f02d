"""Random programs, as source text in the styles that NumPy's users write.

Each statement is tried on bare arrays as it is drawn, and kept if NumPy gives a moderate result.
"""

import re
import warnings

import numpy as np
import scipy.special

import autograd_lite as ag
from tests.numpy import cases
from tests.oracle import layers

FLOATS = ["f8"] * 6 + ["f4"] * 3 + ["f2"]
DTYPES = ["f2", "f4", "f8", "g", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SMALL = [1, 2, 2, 3, 3, 4, 5, 7, 8, 17, 33]
LARGE = [(16383,), (16384,), (40_001,), (127, 129), (128, 128), (300, 67), (3, 9000), (17, 33, 31)]
WIDE = {"f2": np.float64, "f4": np.float64, "c8": np.complex128}

UNARY = """
-# ;; abs(#) ;; np.tanh(#) ;; np.sin(#) ;; np.cos(#) ;; # ** 2 ;; np.square(#) ;; np.exp(-# * #)
np.log(1 + abs(#) ** 2) ;; np.sqrt(1 + abs(#)) ;; np.log1p(abs(#)) ;; np.expm1(np.tanh(#))
1 / (2 + abs(#)) ;; # * 0.5 + 1 ;; 2 ** np.tanh(#) ;; np.arctan(#.real) ;; np.sign(#.real) ;; +#
np.floor(#.real * 3) ;; np.clip(#.real, -0.4, 0.7) ;; np.maximum(#.real, 0.1) ;; #.real > 0.2
special.erf(#.real * np.float32(1)) ;; special.expit(#.real * np.float32(1))
np.hypot(#.real, 1) ;; np.conj(#) ;; #.copy()
# * (0.6 + 0.8j) ;; #.imag * 1 ;; #.real.astype(f4) ;; #.real.astype(f2) ;; #.real.astype('>f8')
#.astype(c8) ;; (#.real * 4).astype('>i2') ;; np.zeros_like(#) ;; np.full_like(#, 2) ;; np.copy(#)
np.sort(#.real) ;; np.cumsum(#, -1) / 4 ;; np.diff(#) ;; np.roll(#, 2) ;; np.flip(#) ;; # % 0.7
np.fft.fft(#, norm='ortho') ;; np.fft.irfft(np.fft.rfft(#)) ;; np.isinf(#) | np.isfinite(#)
np.logical_not(#.real > 0) ;; np.nan_to_num(#) ;; np.tile(#, 2) ;; np.repeat(#, 2, -1)
"""
BINARY = """
# + @ ;; # - @ ;; # * @ ;; # / (1 + abs(@)) ;; np.maximum(#.real, @.real + 0.123) ;; # * @ + #
np.minimum(#.real - 0.123, @.real) ;; np.where(#.real > 0.0123, #, @) ;; #.real <= @.real + 0.123
np.logaddexp(#.real, @.real) ;; (1 + abs(#)) ** np.tanh(@.real) ;; np.arctan2(#.real, 1 + abs(@))
"""
INTEGER = """
# & @ ;; # | @ ;; # ^ @ ;; ~# ;; # << 1 ;; # >> 1 ;; np.gcd(#, @) ;; np.lcm(#, @) ;; # // 3 ;; # % 3
np.bitwise_count(#) ;; # + @ ;; # * @ ;; # != @ ;; # >= -1 ;; # == 300 ;; np.maximum(#, @) ;; -#
"""
REDUCTIONS = ["sum", "sum", "mean", "max", "min", "var", "std", "argmax"]
PADDINGS = ["constant", "edge", "edge", "wrap", "reflect", "symmetric", "mean"]
ROWS = cases.CASES + layers.CASES
ROWS_PER_PROGRAM = 3
# In these rows a bare array would be written to or indexed, or NumPy would not see the tensor.
NEEDS_TENSORS = r"after|out=|assigned|^ag\.|F\.|(?<!np)\.dot|full_like|interp|\b(i|labels|mask)\b"


def templates(text):
    return [row.strip() for row in text.strip().replace(" ;; ", "\n").splitlines()]


def namespace(constants, ours, wide=False, rounded=lambda value: value):
    """The globals of a program. `rounded` sees each new value."""
    types = {name: WIDE[name] if wide else np.dtype(name) for name in WIDE}
    helpers = {name: getattr(cases, name) for name in ("assigned", "after", "patches")}
    libraries = {"np": np, "ag": ag, "special": scipy.special, **layers.NAMES}
    own = {"OURS": ours, "r": (lambda value: rounded(no_half(value))) if wide else rounded}
    return libraries | helpers | types | own | constants


def no_half(value):
    """A function of small integers is float16, through which no finite difference passes."""
    return value.astype(float) if getattr(value, "dtype", None) == np.float16 else value


def is_moderate(value):
    return np.size(value) < 200_000 and bool(np.abs(value * np.float32(1)).max(initial=0) < 300)


class Program:
    """`source` defines f(*arguments), which also reads `constants` and returns a list of values.

    Attributes:
        live: The variables that depend on an argument, and so are tensors in our runs.
        static: No shape depends on a value, so `vmap` and `compile` take it.
        eps: The precision of its narrowest floating-point value.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.arguments, self.constants, self.lines = {}, {}, []
        self.pool, self.live, self.count = [], set(), 0
        self.static, self.eps = True, np.finfo(float).eps
        self.dtype, self.mixed = self.pick(FLOATS), self.rng.random() < 0.3
        self.large = self.rng.random() < 0.2
        self.values = {}
        self.attempt(self.first)
        # Rows go by the seed, so that a short run of seeds has all of them.
        rows = [ROWS[(seed * ROWS_PER_PROGRAM + i) % len(ROWS)] for i in range(ROWS_PER_PROGRAM)]
        steps = [self.pick(STEPS) for _ in range(self.rng.integers(3, 14))]
        steps += [lambda self, row=row: self.row(row) for row in rows]
        for i in self.rng.permutation(len(steps)):
            any(self.attempt(steps[i].__get__(self)) for _ in range(3))
        self.outputs = [name for name in self.pool if name in self.live]
        body = "".join(f"    {line}\n" for line in self.lines)
        self.source = (
            f"def f({', '.join(self.arguments)}):\n{body}    return [{', '.join(self.outputs)}]\n"
        )

    def function(self, ours, constants=None, **options):
        scope = namespace(self.constants if constants is None else constants, ours, **options)
        exec(self.source, scope)
        return scope["f"]

    def attempt(self, step):
        """Add a step, or leave the program as it was."""
        before = {
            name: type(x)(x) for name, x in vars(self).items() if type(x) in (dict, list, set)
        }
        try:
            with np.errstate(all="raise", under="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error")
                step()
                self.values = namespace(self.constants, False) | self.arguments
                exec("\n".join(self.lines), self.values)
            if all(is_moderate(self.values[name]) for name in self.pool):
                self.live = {n for n in self.live if hasattr(self.values[n], "dtype")} | (
                    self.live & {*self.arguments}
                )
                named = (*self.pool, *self.arguments, *self.constants)
                types = [np.result_type(self.values[n]) for n in named]
                self.eps = max([self.eps, *[np.finfo(t).eps for t in types if t.kind in "fc"]])
                return True
        except (ValueError, TypeError, IndexError, ArithmeticError, RuntimeError, Warning):
            pass
        vars(self).update(before)
        if self.lines:  # the attempt may have written to its values
            self.values = namespace(self.constants, False) | self.arguments
            exec("\n".join(self.lines), self.values)
        return False

    # Drawing the parts of a statement

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def shape(self):
        if self.large and self.rng.random() < 0.8:
            return self.pick(LARGE)
        return tuple(self.pick(SMALL) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 3])))

    def given(self, value, argument=None):
        """A new argument or constant, sometimes in the other byte order."""
        if isinstance(value, np.ndarray) and self.rng.random() < 0.15:
            value = value.astype(value.dtype.newbyteorder())
        if self.rng.random() < 0.6 if argument is None else argument:
            if argument is None and type(value) is float:  # once it is traced, it is float64
                value = np.float64(value)
            self.arguments[name := self.name("a")] = value
            self.live.add(name)
        else:
            self.constants[name := self.name("c")] = value
        self.values[name] = value
        return name

    def fresh(self, shape, dtype=None, argument=None):
        dtype = np.dtype(dtype or (self.pick(DTYPES) if self.mixed else self.dtype))
        value = self.rng.standard_normal(shape)
        if dtype.kind == "c":
            value = value + 1j * self.rng.standard_normal(shape)
        elif dtype.kind != "f":
            value = np.rint(
                value * 3
                if dtype.kind == "i"
                else abs(value) * (dtype.kind == "u") * 3 + (value > 0)
            )
        value = np.asarray(value).astype(dtype)
        if not shape and dtype.kind == "f" and self.rng.random() < 0.7:
            value = value.item() if dtype == self.dtype == "f8" and not self.mixed else value[()]
        return self.given(value, argument)

    def variable(self, condition=lambda value: True):
        """A recent variable that depends on an argument."""
        names = [name for name in self.pool if name in self.live and condition(self.values[name])]
        if not names:
            raise ValueError("none fits")
        return names[-min(self.rng.geometric(0.4), len(names))]

    def array(self):
        return self.variable(lambda x: np.ndim(x) > 0 and np.size(x) > 0)

    def writable(self, ndim=1):
        """A variable that is the function's own to write to."""
        given = [*self.arguments.values(), *self.constants.values()]
        if float in map(type, self.arguments.values()):
            raise ValueError("under compile it is a constant, and what comes of it a bare array")
        return self.variable(
            lambda x: (
                isinstance(x, np.ndarray)
                and x.ndim >= ndim
                and x.size
                and x.flags.writeable
                and x.dtype.kind in "fc"
                and not any(np.may_share_memory(x, y) for y in given)
            )
        )

    def partner(self, shape):
        """Something that broadcasts to `shape`."""
        alike = [name for name in self.pool if np.shape(self.values[name]) in (shape, ())]
        if alike and self.rng.random() < 0.6:
            return self.pick(alike)
        return self.fresh(
            tuple(self.pick([n, n, 1]) for n in shape[self.rng.integers(len(shape) + 1) :])
        )

    def slices(self, shape):
        def entry(size):
            start, stop = sorted(self.rng.integers(0, size, 2).tolist())
            return self.pick([":", f"{start}:{stop + 1}", "::-1", "::2", "1:", ":-1", str(start)])

        return ", ".join(map(entry, shape[: self.rng.integers(1, len(shape) + 1)]))

    def repeats(self, shape):
        """A key with a constant list that often names a place twice, or nothing but one place."""
        axis, length = self.rng.integers(len(shape)), self.pick([1, 2, 2, 3, 5, 9, 20])
        choices = self.rng.integers(-shape[axis], shape[axis], self.pick([1, 2, 6]))
        places = self.rng.choice(choices, length)
        if self.rng.random() < 0.3:
            index = self.given(places.astype(self.pick(["i2", "i4", "i8"])))
        else:
            index = str(places.tolist())
        second = f", {[0] * length}" if axis + 1 < len(shape) and self.rng.random() < 0.2 else ""
        return ":, " * axis + index + second

    def let(self, expression, new=True):
        """Bind an expression to a new variable. A `new` value is no view, so it can be rounded."""
        name = self.name("v")
        self.lines.append(f"{name} = r({expression})" if new else f"{name} = {expression}")
        self.pool.append(name)
        if not self.live.isdisjoint(re.findall(r"\w+", expression)):
            self.live.add(name)
        return name

    def filled(self, template, first, second=None):
        for name in (first, second):
            if name in self.values and np.result_type(self.values[name]).char in "hH":
                self.eps = max(self.eps, np.finfo("f4").eps)  # as np.tanh makes of 16-bit integers
        return template.replace("#", first).replace("@", str(second))

    # Statements

    def first(self):
        self.let(f"np.sin({self.fresh(self.shape(), self.dtype, True)})")

    def source_value(self):
        name = self.fresh(self.shape(), argument=True)
        if type(self.values[name]) is float:  # it would have no array's methods
            self.let(f"np.sin({name})")
        else:
            self.let(name, new=False)

    def unary(self):
        self.let(self.filled(self.pick(templates(UNARY)), self.variable()))

    def binary(self):
        x = self.variable()
        pair = self.rng.permutation([x, self.partner(np.shape(self.values[x]))]).tolist()
        self.let(self.filled(self.pick(templates(BINARY)), *pair))

    def integer(self):
        shape, dtype = self.shape(), self.pick(DTYPES[6:])
        pair = (
            self.fresh(shape, dtype, True),
            self.fresh(shape[-1:], self.pick([dtype, "u1", "i4"])),
        )
        self.let(self.filled(self.pick(templates(INTEGER)), *pair))

    def reduction(self):
        x = self.array()
        axis = self.pick([None, None, 0, -1, (0, -1)])
        keep = self.pick(["", "", ", keepdims=True"])
        self.let(f"{x}.{self.pick(REDUCTIONS)}(axis={axis}{keep})")

    def product(self):
        x = self.array()
        size = np.shape(self.values[x])[-1]
        other = self.fresh(self.pick([(size,), (size, self.pick(SMALL))]))
        form = self.pick(["{} @ {}", "np.dot({}, {})", "np.tensordot({}, {}, 1)"])
        self.let(form.format(x, other) + self.pick(["", f" / {size}"]))

    def alias(self):
        self.let(self.variable(), new=False)

    def view(self):
        x = self.array()
        value = self.values[x]
        forms = [f"#[{self.slices(value.shape)}]"] * 4
        forms += ["#.T", "#[None]", "#.squeeze()", "#.swapaxes(0, -1)", "np.array_split(#, 2)[0]"]
        forms += ["#[..., 0]", "np.moveaxis(#, 0, -1)", "np.flip(#, 0)"]
        # Whether a reshape copies depends on the memory's order, which for a tensor is always C.
        if x in self.plainly_laid_out():
            forms += ["#.reshape(-1)", "#.ravel()", "#.flatten()", "#.reshape(1, -1)"]
        self.let(self.filled(self.pick(forms), x), new=False)

    def plainly_laid_out(self):
        """The variables whose memory belongs to a C-ordered array that the program has named."""
        owners = [
            x for n in self.pool if isinstance(x := self.values[n], np.ndarray) and x.base is None
        ]
        plain = {id(x) for x in owners if x.flags.c_contiguous}
        arrays = {n: x for n in self.pool if isinstance(x := self.values[n], np.ndarray)}
        return {n for n, x in arrays.items() if id(x if x.base is None else x.base) in plain}

    def gather(self):
        x = self.array()
        self.let(f"{x}[{self.repeats(self.values[x].shape)}]")

    def pad(self):
        self.let(f"np.pad({self.array()}, {self.pick([1, 2, (0, 3)])}, {self.pick(PADDINGS)!r})")

    def join(self):
        x = self.array()
        other = self.pick([x, self.fresh(self.values[x].shape)])
        self.let(f"np.{self.pick(['stack', 'concatenate'])}([{x}, {other}], {self.pick([0, -1])})")

    def operator(self, other):
        return self.pick([f"+= {other}", f"-= {other}", f"*= {other}", f"/= 2 + abs({other})"])

    def augment_scalar(self):
        x = self.variable(lambda x: isinstance(x, np.inexact))
        update = self.operator(self.partner(()))
        self.let(x, new=False)
        self.lines.append(f"{x} {update}")

    def augment(self):
        x = self.writable(0)
        self.lines.append(f"{x} {self.operator(self.partner(self.values[x].shape))}")

    def write(self):
        x = self.writable()
        shape = self.values[x].shape
        key = self.pick([self.slices, self.slices, self.repeats])(shape)
        value = self.partner(np.shape(eval(f"{x}[{key}]", self.values)))
        forms = [f"{x}[{key}] = {value} * 1", f"{x}[{key}] {self.operator(value)}"]
        forms += [f"np.add.at({x}, np.s_[{key}], {value} * 1)", f"{x}[{x}.real < -0.123] = 0.5"]
        self.lines.append(self.pick(forms))

    def recurrence(self):
        """A loop that updates one name and collects what it was."""
        k, state = self.variable(lambda x: np.result_type(x).kind == "f"), self.name("s")
        start = self.pick([f"{k} * 1", f"np.cos({k})", f"np.ones_like({k})"])
        if not np.ndim(self.values[k]):
            start = self.pick([start, "1.0", k if np.isscalar(self.values[k]) else start])
        rate = f"0.3 * np.tanh({k})"
        update = self.pick(
            [f"-= {rate} * #", f"*= 1 + {rate}", f"= # + {rate}", "+= np.sin(# + @)"]
        )
        kept = self.pick(["#", "#", "# * 1"])
        self.lines += [
            f"{state}, {state}s = {start}, []",
            f"for _ in range({self.rng.integers(2, 5)}):",
            self.filled(f"    # {update}", state, k),
            self.filled(f"    #s.append({kept})", state),
        ]
        self.live.add(state)
        forms = ["np.stack(#s)", "sum(y * y for y in #s)", "#s[0] - # * 2"]
        self.live.add(self.let(self.filled(self.pick(forms), state)))

    def total(self):
        """A running total over the rows of an array, with its first value kept."""
        x = self.variable(lambda x: np.ndim(x) and 1 < len(x) < 9 and x.dtype.kind in "fc")
        total = self.name("s")
        self.lines += [
            f"{total} = {total}_first = {x}[0] * 1",
            f"for row in {x}[1:]:",
            f"    {total} += np.sin(row)",
        ]
        self.live |= {self.let(f"{total}_first", new=False), self.let(total, new=False)}

    def row(self, case):
        """A row of a case table, with each input an argument or a constant."""
        names, several = {}, len(case.reference(*case.inputs())) > 1
        for name in case.names:
            value = np.asarray(cases.INPUTS[name](self.rng))
            narrow = {"f": self.dtype, "c": "c16" if self.dtype == "f8" else "c8"}
            value = value.astype(narrow.get(value.dtype.kind, value.dtype))
            is_argument = not names or several or re.search(NEEDS_TENSORS, case.source)
            names[name] = self.given(value, True if is_argument else None)
        text = (
            f"({case.source}) if OURS else ({case.expected})"
            if case.expected != case.source
            else case.source
        )
        call = f"(lambda {', '.join(names)}: {text})({', '.join(names.values())})"
        result = eval(call, self.values)
        while isinstance(result, tuple | list):
            position = int(self.rng.integers(len(result)))
            call, result = f"{call}[{position}]", result[position]
        if not hasattr(result, "dtype"):
            raise TypeError("a Python number has no tensor")
        if "special." in case.expected and self.dtype == "f2" and result.dtype.kind == "f":
            call = f"({call}).astype(f2)"  # SciPy has no float16
        self.let(f"{call} * True")
        self.static &= not case.dynamic


STEPS = [Program.unary, Program.binary, Program.view, Program.write, Program.gather] * 3
STEPS += [Program.reduction, Program.augment, Program.augment_scalar, Program.recurrence] * 2
STEPS += [Program.source_value, Program.integer, Program.product, Program.alias, Program.pad]
STEPS += [Program.join, Program.total]
