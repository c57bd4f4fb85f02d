"""Random programs for comparing compiled with eager execution.

`python -m tests.compile.programs 20000` is the long run. Every input and the arena are bounded
by guard pages, so code that strays from its memory is caught too.
"""

import ctypes
import mmap
import sys
import types
import warnings
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import autograd_lite as ag
from autograd_lite._compile.cpu import schedule
from autograd_lite._compile.eager import kernels, threaded_numpy
from autograd_lite._compile.eager.backend import KernelBackend
from autograd_lite._compile.runtime import buffer_pool, cache, threads
from autograd_lite._compile.runtime.thread_pool import pool
from autograd_lite._objects.reach import untraced
from autograd_lite._ops import elementwise

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 32, 64, 67, 130]
DTYPES = ["f4"] * 6 + ["f8"] * 5 + ["i8", "i4", "u1", "i2", "?", "f2", "c16", "c8"]
KINDS = ["unary", "reduce", "product"] * 2 + ["binary", "view"] * 3
KINDS += ["join", "index", "write", "softmax", "image", "spectrum", "along"]
KERNELS = {}  # those made here are kept apart from the ones that eager mode would choose
UNARY = [
    *(np.negative, np.abs, np.tanh, np.square, np.sign, ag.relu, ag.sigmoid, np.isnan, np.sin),
    lambda x: np.exp(np.tanh(x)),
    lambda x: np.log(abs(x) + 1),
    lambda x: np.log1p(abs(x)),
    lambda x: np.sqrt(abs(x) + 1),
    lambda x: np.expm1(np.tanh(x)),
    lambda x: np.arctan(x),
    lambda x: x**2,
    lambda x: x**3,
    lambda x: (abs(x) + 1) ** 0.3,
    lambda x: x * 0.5 + 1,
    lambda x: x.astype(np.float32),
    lambda x: x.astype(np.float64),
    lambda x: x.cumsum(-1),
    lambda x: (1 + np.tanh(x) / 8).cumprod(0),
    lambda x: np.sort(x),
    lambda x: np.hypot(x, 1.0),
    lambda x: x * (0.6 + 0.8j),
    *(np.conj, np.real, np.imag, np.diagonal),
]
BINARY = [
    *(np.add, np.add, np.subtract, np.multiply, np.multiply),
    lambda a, b: a / (abs(b) + 1),
    lambda a, b: np.maximum(a, b + 0.123),
    lambda a, b: np.minimum(a, b - 0.123),
    lambda a, b: np.where(a > 0.0123, a, b),
]


def as_ours(function):
    """A mock as if it were the package's, so that `compile` does not observe it."""
    scope = function.__globals__ | {"__name__": "autograd_lite"}
    return types.FunctionType(function.__code__, scope, closure=function.__closure__)


@as_ours
def uncached(key, make):
    with untraced():
        return make()


@as_ours
def guarded(array, at_end):
    """A copy that ends, or starts, at a page that may not be touched."""
    page = mmap.PAGESIZE
    pages = -(-array.nbytes // page) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * page), np.uint8)
    if sys.platform != "win32":
        for edge in (0, pages - 1):
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + edge * page), page, 0)
    start = (pages - 1) * page - array.nbytes if at_end else page
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


@contextmanager
def guarded_memory():
    """Give each call an arena and outputs that end at guard pages, and are full of NaNs."""

    @as_ours
    def poisoned(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return guarded(np.full(size, 255, np.uint8), True).view(dtype).reshape(shape)

    @as_ours
    def new_block(size):
        memory = poisoned(size, np.uint8)
        return memory, memory.ctypes.data + 64

    pool().arenas.clear()
    with (
        mock.patch.object(buffer_pool, "_new_block", new_block),
        mock.patch.object(buffer_pool._Idle, "blocks", defaultdict(list)),
        mock.patch.object(buffer_pool, "SMALL", 0),
        mock.patch.object(
            buffer_pool, "page_aligned", as_ours(lambda size: poisoned(size, np.uint8))
        ),
    ):
        yield
    pool().arenas.clear()


class OutOfBounds(Exception):
    """The program ends in a step whose index array is out of range."""


class Builder:
    """Draws a program step by step, running each step eagerly to learn its shape."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.steps, self.values = [], [], []
        self.dtype = self.pick(["f4", "f8"])
        self.wild = self.rng.random() < 0.3

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return 0 if self.wild and self.rng.random() < 0.03 else self.pick(SIZES)

    def shape(self, ndim):
        shape = [self.size() for _ in range(ndim)]
        while np.prod(shape) > 40_000:
            shape[np.argmax(shape)] //= 3
        return tuple(shape)

    def add(self, function, *operands):
        try:
            value = function(*[self.values[i] for i in operands])
        except IndexError:
            if len(operands) == 1:
                raise
            self.steps.append((function, operands))  # it must raise when compiled too
            raise OutOfBounds from None
        if value.size > 300_000:
            raise ValueError("too large")
        self.values.append(value)
        self.steps.append((function, operands))
        return len(self.values) - 1

    def input(self, array):
        self.inputs.append(array)
        self.steps.append((None, len(self.inputs) - 1))
        self.values.append(ag.Tensor(array))
        return len(self.values) - 1

    def fresh(self, shape, finite=False):
        dtype = np.dtype(self.pick(DTYPES) if self.wild else self.dtype)
        array = np.array(self.rng.standard_normal(shape) * (1 if dtype.kind in "fc" else 3))
        array = (abs(array) if dtype.kind == "u" else array).astype(dtype)
        if (
            self.wild
            and not finite
            and dtype.kind == "f"
            and array.size
            and self.rng.random() < 0.2
        ):
            array.flat[self.rng.integers(array.size)] = self.pick([np.nan, np.inf, -np.inf])
        return self.input(np.asarray(array))

    def index(self, size, shape):
        beyond = self.wild and self.rng.random() < 0.4
        return self.input(np.asarray(self.rng.integers(-size, size + 3 * beyond, shape)))

    def key(self, shape):
        def entry(size):
            start, stop = sorted(self.rng.integers(0, size + 1, 2).tolist())
            options = [
                slice(None),
                slice(start, stop + 1),
                slice(None, None, self.pick([-1, 2, 3])),
            ]
            return self.pick(options + [start % size] * (size > 0) if size else options)

        return tuple(entry(size) for size in shape[: self.rng.integers(len(shape) + 1)])

    def step(self):
        rng, pick = self.rng, self.pick
        i = len(self.values) - 1 - min(rng.geometric(0.5) - 1, len(self.values) - 1)
        shape, ndim = self.values[i].shape, self.values[i].ndim
        axis = int(rng.integers(max(ndim, 1)))
        kind = pick(KINDS)
        if kind == "unary":
            self.add(pick(UNARY), i)
        elif kind == "binary":
            alike = [j for j, value in enumerate(self.values) if value.shape == shape]
            other = tuple(pick([n, n, 1]) for n in shape[rng.integers(ndim + 1) :])
            self.add(
                pick(BINARY),
                *rng.permutation([i, pick(alike) if rng.random() < 0.5 else self.fresh(other)]),
            )
        elif kind == "reduce":
            axes = tuple(a for a in range(ndim) if rng.random() < 0.5)
            name, keep = pick(["sum", "sum", "mean", "max", "min", "var"]), bool(rng.integers(2))
            self.add(lambda x: getattr(x, name)(axis=axes, keepdims=keep), i)
        elif kind == "view":
            order, key = tuple(rng.permutation(ndim).tolist()), self.key(shape)
            split = pick([2, 3, 4, 8])
            views = [
                lambda x: x.transpose(order),
                lambda x: x[key],
                lambda x: x.reshape(-1, shape[-1]),
                lambda x: x.reshape(*shape[:-1], split, -1),
                lambda x: np.broadcast_to(x[None], (split, *shape)),
            ]
            self.add(pick(views), i)
        elif kind == "product":
            stack = pick([(), (), shape[:-2]])
            if rng.random() < 0.5:
                self.add(lambda a, b: a @ b / 4, i, self.fresh((*stack, shape[-1], self.size())))
            else:
                self.add(lambda a, b: a @ b.mT / 4, i, self.fresh((*stack, self.size(), shape[-1])))
        elif kind == "join":
            other = self.fresh((*shape[:axis], self.size(), *shape[axis + 1 :]))
            self.add(lambda a, b: np.concatenate([a, b, a], axis), i, other)
        elif kind == "index":
            where = self.index(shape[axis], self.shape(rng.integers(2)))
            self.add(lambda x, at: x[(slice(None),) * axis + (at,)], i, where)
        elif kind == "write":
            key = self.key(shape)
            if rng.random() < 0.5:
                self.add(lambda x, v: written(x, key, v), i, self.fresh(self.values[i][key].shape))
            else:
                where = self.index(shape[0], (5,))
                self.add(written, i, where, self.fresh((5, *shape[1:])))
        elif kind == "spectrum":
            transform = getattr(np.fft, pick(["fft", "ifft", "rfft", "irfft"]))
            points, finite = pick([None, None, 12, 263, 300]), np.isfinite(self.values[i]).all()
            if finite:  # which results an infinity turns into NaN depends on the order of the sums
                self.add(lambda x: transform(x, points, axis, "ortho"), i)
        elif kind == "along":
            where = self.index(shape[axis], (*shape[:axis], self.size(), *shape[axis + 1 :]))
            moves = [
                lambda x, at: np.take_along_axis(x, at, axis),
                lambda x, at: np.roll(x, (2, -1), (axis, -1)),
                lambda x, at: np.maximum.accumulate(x, axis),
                lambda x, at: (1 + np.tanh(x) / 8).prod(axis),
                lambda x, at: np.cross(x[..., :3], x[..., -3:] + 1),
                lambda x, at: x @ x.reshape(-1, shape[-1])[0] / 4,
            ]
            self.add(pick(moves[:1] * 2 + moves), i, where)
        elif kind == "softmax":
            function = pick([ag.softmax, ag.log_softmax, ag.logsumexp])
            self.add(lambda x: function(x, axis=axis), i)
        else:
            self.image(i)

    def image(self, i):
        rng, pick = self.rng, self.pick
        if self.values[i].ndim != 4:
            i = self.fresh(
                (pick([1, 2, 5, 16, 33]), *rng.integers(3, 13, 2), pick([1, 3, 4, 6, 16, 20]))
            )
        layout = self.values[i]._layout or pick(["NHWC", "NHWC", "NCHW"])
        channels = self.values[i].shape[3 if layout == "NHWC" else 1]
        size, stride = (tuple(rng.integers(1, top, 2).tolist()) for top in (4, pick([2, 4])))
        if rng.random() < 0.35:
            pool, padding = pick([ag.max_pool2d, ag.avg_pool2d]), pick([0, min(size) // 2])
            stride = pick([stride, size])
            self.add(lambda x: pool(x, size, stride, padding, layout), i)
            return
        groups = pick([1, 1, 1, channels or 1, 2])
        filters = (*size, channels // groups, groups * pick([1, 2, 6, 16, 24]))
        # How far a NaN in a filter spreads along the input gradient's border is unspecified.
        w = self.fresh(
            filters if layout == "NHWC" else (filters[3], filters[2], *size), finite=True
        )
        options = stride, pick([0, 1, 2, "same"]), pick([1, 1, 2]), groups, layout
        self.add(lambda x, w: ag.conv2d(x, w, None, *options) / 4, i, w)

    def build(self):
        self.fresh(self.shape(self.rng.integers(5)))
        for _ in range(self.rng.integers(1, 9)):
            sizes = len(self.inputs), len(self.steps)
            try:
                self.step()
            except OutOfBounds:
                break
            except (ValueError, IndexError, TypeError):
                del self.inputs[sizes[0] :], self.steps[sizes[1] :], self.values[sizes[1] :]
        return self


def written(x, key, value):
    x = x.copy()
    x[key] = value if x.dtype.kind in "fc" else value.detach()
    return x


def nudged(array, seed):
    """Moved by about a rounding error, which shows how far rounding can carry."""
    noise = np.random.default_rng(seed).standard_normal(array.shape)
    return np.asarray(array * (1 + noise * np.finfo(array.dtype).eps * 2), array.dtype)


def run(builder, compiled, nudge=False):
    """The results, gradients and updated inputs of one step of the program, or its error."""
    steps, extra = tuple(builder.steps), len(builder.steps) // 2

    def step(*tensors):
        values = []
        for function, operands in steps:
            values.append(
                tensors[operands] if function is None else function(*[values[i] for i in operands])
            )
        out = values[-1].real
        if out.requires_grad:
            weights = np.cos(np.arange(out.size)).reshape(out.shape).astype(out.dtype)
            (out * (nudged(weights, 0) if nudge else weights)).sum().backward()
        results = values[-1].detach(), values[extra].detach()
        with ag.no_grad():
            for tensor in tensors:
                if tensor.grad is not None:
                    tensor -= 0.5 * tensor.grad
        return results

    tensors = []
    for number, array in enumerate(builder.inputs):
        if nudge and array.dtype.kind in "fc":
            array = nudged(array, number)
        tensors.append(ag.Tensor(array, requires_grad=array.dtype.kind == "f" and number % 4 != 3))
        data = guarded(array, number % 2 == 0)
        if compiled and number % 5 == 4:
            data = guarded(array.T, True).T
        data.flags.writeable = False
        tensors[-1]._data = data
    try:
        results = (ag.compile(step) if compiled else step)(*tensors)
    except IndexError:
        results = ()
    grads = [tensor.grad for tensor in tensors if tensor.grad is not None]
    return [tensor.numpy() for tensor in (*results, *grads, *tensors)]


@contextmanager
def varied_schedule(seed):
    """Make most of these small programs run on threads and in many parts, as large ones do."""
    limits = {"_WORTH_THREADS": 0, "_SMALL": 300, "_TINY": 100, "_PART": 2000, "_PART_BYTES": 2048}
    with (
        mock.patch.multiple(schedule, **limits) if seed % 3 else nullcontext(),
        mock.patch.object(threads, "count", 3 if seed % 7 == 0 else 2),
        mock.patch.object(cache, "cached", uncached),
    ):
        yield


@contextmanager
def everything_large():
    """Make eager mode use a kernel at once, or else several threads, wherever it can."""

    def at_once(program, *_):
        native = all(map(kernels.implementation, program.instructions))
        return 0 if native and program.instructions else None

    holders = [m for name, m in sys.modules.items() if name.startswith("autograd_lite")]
    assert [m for m in holders if "BROADCAST_SIZE" in vars(m)] == [elementwise], "imported by value"
    with (
        mock.patch.object(KernelBackend, "threshold", 1),
        mock.patch.object(elementwise, "BROADCAST_SIZE", 1),
        mock.patch.multiple(kernels, _warm_up_calls=at_once, _kernels=KERNELS),
        mock.patch.multiple(threaded_numpy, PART=1, QUICK_PART=1),
    ):
        yield


def check(seed):
    """Raise unless the compiled program agrees with the eager one as far as rounding allows."""
    only_numpy = mock.patch.object(KernelBackend, "threshold", np.inf)
    with (
        only_numpy,
        guarded_memory(),
        varied_schedule(seed),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        warnings.filterwarnings("error", ".*runs its Python")
        builder = Builder(seed).build()
        expected, got = run(builder, False), run(builder, True)
        nearby = run(builder, False, nudge=True)
        if seed % 4 == 0:  # eager mode with every operation that can be a kernel
            with everything_large():
                more = run(builder, False)
            expected, got, nearby = expected * 2, got + more, nearby * 2
        assert len(got) == len(expected)
        types = [value.dtype for value in builder.values if value.dtype.kind in "fc"]
        eps = max([np.finfo(dtype).eps for dtype in types], default=0)
        for want, have, near in zip(expected, got, nearby, strict=True):
            assert (have.shape, have.dtype) == (want.shape, want.dtype)
            if want.dtype.kind not in "fc":
                np.testing.assert_array_equal(have[near == want], want[near == want])
                continue
            finite = np.isfinite(want) & np.isfinite(near)
            scale = np.abs(want[finite]).max(initial=1)
            slack = 30 * np.abs(want - near)[finite].max(initial=0) + 100 * eps * scale
            np.testing.assert_allclose(have, want, rtol=0, atol=float(slack))


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    failures = []
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            failures.append(seed)
            print(
                f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}",
                flush=True,
            )
    print(f"{count - len(failures)} passed, {len(failures)} failed")
    sys.exit(bool(failures))
