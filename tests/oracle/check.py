"""Comparing every mode with plain NumPy, on a random program.

`python -m tests.oracle.check 20000 [first seed]` is the long run, and `--show seed` prints one.

How far rounding may carry a result is measured in NumPy too, by running the program again with
noise of a few units in the last place on every value.
"""

import itertools
import sys
import warnings
from collections import Counter
from contextlib import nullcontext

import numpy as np

import autograd_lite as ag
from tests.compile.programs import everything_large, guarded_memory, varied_schedule
from tests.oracle.generator import Program
from tests.oracle.primitives import unreached

STEP, BEND_STEPS = 1e-6, (2e-4, 7e-5, 2e-5)
NOISY_RUNS = 4
FACTORS = np.random.default_rng(0).standard_normal(6000).view(complex)
tally = Counter()
"""How many comparisons there were, and how many of them allowed an error of over 1%."""


def is_floating(value):
    return np.result_type(getattr(value, "dtype", value)).kind in "fc"


def widened(value):
    if type(value) is float or not is_floating(value):
        return value
    return value.astype(np.promote_types(value.dtype, np.float64))


def like(original, value):
    """`value` as the same kind of thing: a Python float, a NumPy scalar or an array."""
    if type(original) is float:
        return float(value)
    value = np.asarray(value).astype(original.dtype)
    return value if isinstance(original, np.ndarray) else value[()]


def normal(value, rng):
    draw = rng.standard_normal(np.shape(value))
    return draw + 1j * rng.standard_normal(np.shape(value)) if np.iscomplexobj(value) else draw


def noise(seed, eps):
    """A function that moves each value by a few roundings, and alike in every run."""
    rng = np.random.default_rng(seed)

    def moved(value):
        if not is_floating(value):
            return value
        factors = np.resize(FACTORS[rng.integers(1000) :], np.shape(value))
        result = value * (1 + 3 * eps * (factors if np.iscomplexobj(value) else factors.real))
        if not isinstance(value, np.ndarray):
            return like(value, result)
        copy = np.empty_like(value)  # in the same order, so that views of it are the same
        copy[...] = result
        return copy

    return moved


def merged(inputs, places, values):
    """`inputs`, with `values` at `places`."""
    given = dict(zip(places, values, strict=True))
    return [given.get(i, x) for i, x in enumerate(inputs)]


def weighted_sum(outputs, weights):
    terms = zip(outputs, weights, strict=True)
    return sum(np.sum(np.real(y * w)) for y, w in terms if is_floating(y))


class Oracle:
    """What NumPy says about one program."""

    def __init__(self, program):
        self.program, rng = program, np.random.default_rng(0)
        self.inputs = list(program.arguments.values())
        self.moving = [i for i, x in enumerate(self.inputs) if is_floating(x)]
        self.point = [self.inputs[i] for i in self.moving]
        self.direction = [like(x, normal(x, rng)) for x in self.point]
        self.other_inputs = self.at(
            [like(x, x * (1 + normal(x, rng).real / 64)) for x in self.point]
        )
        outputs = self.run(self.inputs)
        self.weights = [normal(y, rng) / max(np.size(y), 1) ** 0.5 for y in outputs]
        self.values = self.with_tolerances(self.inputs)
        self.other_values = self.with_tolerances(self.other_inputs)
        self.slope, self.curvature = self.derivatives()

    def at(self, point):
        return merged(self.inputs, self.moving, point)

    def run(self, inputs, seed=None, wide=False):
        rounded = (lambda x: x) if seed is None else noise(seed, float(self.program.eps))
        convert = (lambda x: rounded(widened(x))) if wide else rounded
        constants = {name: convert(x) for name, x in self.program.constants.items()}
        f = self.program.function(False, constants, wide=wide, rounded=rounded)
        return f(*map(convert, inputs))

    def with_tolerances(self, inputs):
        exact = self.run(inputs)
        others = [self.run(inputs, seed) for seed in range(NOISY_RUNS)]
        others.append(self.run(inputs, wide=True))
        found = []
        for y, *nearby in zip(exact, *others, strict=True):
            wide = np.asarray(y, complex)
            spread = max(
                np.abs(wide - z).max(initial=0) if np.shape(z) == np.shape(y) else np.inf
                for z in nearby
            )
            scale = np.abs(wide).max(initial=1)
            floor = 16 * float(self.program.eps) * scale if is_floating(y) else 0
            found.append((y, float(8 * spread + floor), scale))
        return found

    def along(self, step, seed):
        pairs = zip(map(widened, self.point), self.direction, strict=True)
        point = [like(x, x + step * widened(d)) for x, d in pairs]
        return float(weighted_sum(self.run(self.at(point), seed, wide=True), self.weights))

    def derivatives(self):
        """The loss's first and second derivative along `direction`, each with its uncertainty."""
        sides = []
        for seed in [None, *range(NOISY_RUNS if self.program.eps > 1e-10 else 1)]:
            here = self.along(0, seed)
            sides += [(self.along(h, seed) - here) / h for h in (STEP, -STEP)]
        slope, size = np.mean(sides[:2]), sum(scale for _, _, scale in self.values)
        doubt = 4 * np.ptp(sides) + (1e-8 + 16 * float(self.program.eps)) * (size + abs(slope))
        here = self.along(0, None)
        bends = [(self.along(h, None) - 2 * here + self.along(-h, None)) / h**2 for h in BEND_STEPS]
        return (slope, doubt), (bends[0], 10 * np.ptp(bends) + 1e-5 * (size + abs(bends[0])))


def plain(value):
    return value.numpy() if isinstance(value, ag.Tensor) else np.asarray(value)


def assert_close(what, found, expected, tolerance, scale):
    tally["comparisons"] += 1
    tally["loose"] += not tolerance < 0.01 * scale
    if np.isfinite(tolerance):
        error = np.abs(np.asarray(found, complex) - expected).max(initial=0)
        assert error <= tolerance, f"{what} is off by {error:.3g}, not at most {tolerance:.3g}"


class Subject:
    """The program as we run it."""

    def __init__(self, f, moving, weights):
        self.f, self.moving, self.weights = f, moving, weights

    def objective(self, point, inputs):
        outputs = self.f(*merged(inputs, self.moving, point))
        return weighted_sum(outputs, self.weights), outputs

    def both(self, *inputs):
        """The outputs and the gradients."""
        point = [inputs[i] for i in self.moving]
        inputs = list(map(ag.asarray, inputs))
        gradients, outputs = ag.grad(self.objective, has_aux=True)(point, inputs)
        return outputs, gradients

    def step(self, *tensors):
        outputs = self.f(*tensors)
        if (total := weighted_sum(outputs, self.weights)).requires_grad:
            total.backward()
        return outputs


class Comparison:
    """Runs the program in each of our modes."""

    def __init__(self, program):
        self.oracle, self.program = Oracle(program), program
        self.subject = Subject(program.function(True), self.oracle.moving, self.oracle.weights)

    def objective(self, point):
        return self.subject.objective(point, list(map(ag.Tensor, self.oracle.inputs)))

    def values(self, mode, outputs, expected=None):
        expected = expected or self.oracle.values
        for name, y, (want, *slack) in zip(self.program.outputs, outputs, expected, strict=True):
            y, want = plain(y), np.asarray(want)
            found, wanted = ((x.shape, x.dtype.newbyteorder("=")) for x in (y, want))
            assert found == wanted, f"{mode}: {name} is {found}, not {wanted}"
            assert_close(f"{mode}: {name}", y, want, *slack)

    def slope(self, mode, found, expected=None, terms=0):
        slope, doubt = expected or self.oracle.slope
        doubt += 16 * float(self.program.eps) * terms
        assert_close(f"{mode}: the derivative", found, slope, doubt, max(abs(slope), 1))

    def gradients(self, mode, gradients, expected=None):
        terms = []
        for g, d in zip(gradients, self.oracle.direction, strict=True):
            if g is not None:
                g, d = plain(g), np.asarray(d)
                assert (g.shape, g.dtype) == (d.shape, d.dtype.newbyteorder("=")), mode
                terms += [np.real(np.conj(widened(g)) * d).ravel()]
        terms = np.concatenate([[0], *terms])
        self.slope(mode, terms.sum(), expected, float(np.linalg.norm(terms)))

    def eager(self, mode="eager", wrap=lambda f: f):
        tensors = [ag.Tensor(x, requires_grad=is_floating(x)) for x in self.oracle.inputs]
        for tensor, x in zip(tensors, self.oracle.inputs, strict=True):
            if np.isscalar(x):
                tensor._mutability = None  # a tracked scalar, as a result would be
        self.values(mode, wrap(self.subject.step)(*tensors))
        self.gradients(mode, [tensors[i].grad for i in self.oracle.moving])

    def grad(self, mode="grad", wrap=lambda f: f):
        both = wrap(self.subject.both)
        outputs, gradients = both(*self.oracle.inputs)
        self.values(mode, outputs)
        self.gradients(mode, gradients)
        self.values(f"{mode}, again", both(*self.oracle.other_inputs)[0], self.oracle.other_values)

    def jvp(self):
        oracle = self.oracle
        (_, outputs), (slope, _) = ag.jvp(self.objective, (oracle.point,), (oracle.direction,))
        self.values("jvp", outputs)
        self.slope("jvp", plain(slope))

    def hvp(self):
        oracle = self.oracle
        (products,) = ag.hvp(lambda x: self.objective(x)[0], (oracle.point,), (oracle.direction,))
        self.gradients("hvp", products, oracle.curvature)

    def vmap(self):
        pairs = zip(self.oracle.inputs, self.oracle.other_inputs, strict=True)
        outputs, gradients = ag.vmap(self.subject.both)(*[np.stack(pair) for pair in pairs])
        self.values("vmap", [y[0] for y in outputs])
        self.values("vmap, second", [y[1] for y in outputs], self.oracle.other_values)
        self.gradients("vmap", [g[0] for g in gradients])

    def compile(self):
        compiled = ag.compile(self.subject.f)
        for inputs, values in [
            (self.oracle.inputs, self.oracle.values),
            (self.oracle.other_inputs, self.oracle.other_values),
        ]:
            outputs = compiled(*inputs)
            self.values("compile", outputs, values)


def deferred(function):
    """`function`, compiled so that its Python goes on running."""
    calls = itertools.count()
    compiled = ag.compile(lambda *inputs: (next(calls), function(*inputs))[1])

    def call(*inputs):
        with warnings.catch_warnings(action="ignore"):
            return compiled(*inputs)

    return call


def check(seed):
    """Raise unless every mode agrees with NumPy. Each seed compiles in one of three ways."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*runs its Python")
        program = Program(seed)
        run = Comparison(program)
        with varied_schedule(seed), guarded_memory():
            with everything_large() if seed % 8 == 0 else nullcontext():
                run.eager()
            run.grad()
            run.jvp()
            if program.eps < 1e-10:
                run.hvp()
            if program.static:
                run.vmap()
                way = seed // 3 % 3
                if way == 0:
                    run.compile()
                else:
                    (run.grad if way == 1 else run.eager)("compiled", ag.compile)
            if seed % 2 or not program.static:
                (run.grad if seed % 4 == 1 else run.eager)("deferred", deferred)


def main(count, first=0):
    failures = 0
    with unreached() as missing:
        for seed in range(first, first + count):
            try:
                check(seed)
            except Exception as error:
                failures += 1
                message = " ".join(str(error).split())[:200]
                print(f"seed {seed}: {type(error).__name__}: {message}", flush=True)
    print(f"{count - failures} passed, {failures} failed; {dict(tally)}")
    if missing:
        print("never generated:", *sorted(op.name for op in missing))
    return bool(failures or missing)


if __name__ == "__main__":
    if sys.argv[1] == "--show":
        shown = Program(int(sys.argv[2]))
        for name, value in (shown.arguments | shown.constants).items():
            print(f"# {name}: {type(value).__name__} {np.result_type(value)} {np.shape(value)}")
        print(shown.source)
    else:
        sys.exit(main(*map(int, sys.argv[1:])))
