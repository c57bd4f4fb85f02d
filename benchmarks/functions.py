"""Time each NumPy function's forward and backward pass against NumPy's forward and PyTorch.

    python benchmarks/functions.py [part of an expression ...] [--sides 4 512] [--dtype float32]

It needs PyTorch (see requirements.txt). Each engine runs in a process of its own, so that one's
spinning threads cannot slow another, and gets the same inputs and a fixed gradient for each output.
A time is the best of 20 ms of calls; a figure is the median of three rounds. A function that
PyTorch lacks is timed against NumPy only.
"""

import argparse
import ast
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

SECONDS_PER_TIMING = 0.02
ENGINES = "ours", "NumPy", "PyTorch"


def each(template: str, names: str) -> list[str]:
    return [template.replace("#", name) for name in names.split()]


def rows(text: str) -> list[str]:
    return [row.strip() for row in text.replace(" ;; ", "\n").splitlines() if row.strip()]


# "NumPy's expression | PyTorch's". The second is left out if only the module differs, or is "-".
ROWS = [
    *each(
        "np.#(u)",
        """negative positive abs sign sqrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin
        cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg sinc i0 floor
        ceil trunc round frexp nan_to_num sum max min mean nansum nanmean ravel squeeze atleast_1d
        atleast_2d atleast_3d fliplr flipud rot90 diag tril triu diagonal trace diff cov corrcoef
        argmax argmin argsort zeros_like ones_like""",
    ),
    *each(
        "np.#(x, u)",
        """add subtract multiply divide remainder fmod maximum minimum fmax fmin hypot arctan2
        logaddexp logaddexp2 copysign matmul inner""",
    ),
    *each("np.#(u, x)", "float_power"),
    *each("np.#(x * 1j)", "real imag conj angle"),
    *each("np.#(z)", "abs exp sum fft.fft fft.ifft2"),
    *each("np.#(u + 0.5, 1)", "prod cumprod cumsum"),
    *each("np.#([x, y])", "concatenate stack vstack hstack dstack column_stack"),
    *each("np.#(x, 2)", "hsplit vsplit"),
    *each("np.#(v, w)", "dot vdot"),
    *each("np.#(x, 0.3, 1)", "quantile nanquantile"),
    *each("special.#(u)", "erf erfc gammaln digamma expit logit ndtr"),
    *each(
        "np.linalg.#(A)",
        """norm vector_norm matrix_norm cond det slogdet inv pinv cholesky qr eigh eigvalsh eig
        eigvals svd svdvals diagonal""",
    ),
    *each(
        "np.fft.#(x)",
        """fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft fftshift
        ifftshift""",
    ),
    *each(
        "np.#(u) | -", "cbrt modf real_if_close nanmax nanmin nanvar nanstd nancumsum unique unwrap"
    ),
    *each("np.#(u + 0.5, 1) | -", "nanprod nancumprod"),
    *each("np.#(x, u) | -", "divmod floor_divide heaviside"),
    *each("np.#(k, k + 1) | -", "polyadd polysub polymul polydiv"),
    *each("np.#(k) | -", "polyder polyint"),
    *each("np.#(u[0], u[1], len(x)) | -", "linspace logspace geomspace"),
    *rows("""
    np.fabs(x) | x.abs() ;; np.radians(x) | x.deg2rad() ;; np.degrees(x) | x.rad2deg()
    np.rint(x) | x.round() ;; np.arccosh(u + 1) ;; np.power(u, x) | u ** x ;; np.clip(x, -1, 1)
    np.ldexp(x, i % 4) ;; special.xlogy(x, u) ;; np.ptp(x, 1) | x.amax(1) - x.amin(1)
    np.cumulative_sum(x, axis=0) | x.cumsum(0)
    np.cumulative_prod(u + 0.5, axis=0) | (u + 0.5).cumprod(0)
    np.logaddexp.reduce(x) | x.logsumexp(0) ;; np.maximum.accumulate(x) | x.cummax(0)[0]
    np.add.reduceat(v, np.arange(0, len(v), 4)) | -
    np.add.outer(x[0], y[0]) | x[0][:, None] + y[0] ;; np.var(x, 1) ;; np.std(x, 1)
    np.average(x, 1, u) | (x * u).sum(1) / u.sum(1) ;; np.median(x, 1) | x.quantile(0.5, 1)
    np.nanmedian(x, 1) | x.nanquantile(0.5, 1) ;; np.percentile(x, 30, 1) | x.quantile(0.3, 1)
    np.bincount(i.ravel(), v) | - ;; np.histogram(x, weights=u) | - ;; np.reshape(x, (2, -1))
    np.transpose(x) | x.T ;; np.matrix_transpose(x) | x.mT ;; np.swapaxes(x, 0, 1)
    np.moveaxis(x, 0, 1) ;; np.rollaxis(x, 1) | x.movedim(1, 0)
    np.expand_dims(x, 1) | x.unsqueeze(1) ;; np.broadcast_to(x[0], x.shape)
    np.broadcast_arrays(x, y[0]) | torch.broadcast_tensors(x, y[0]) ;; np.flip(x, (0, 1))
    np.roll(x, 1, 1) ;; np.tile(x, (2, 1)) ;; np.repeat(x, 2, 1) | x.repeat_interleave(2, 1)
    np.resize(x, x.size + 3) | - ;; np.pad(x, 1) | F.pad(x, (1,) * 4) ;; np.copy(x) | x.clone()
    np.pad(x, 1, 'reflect') | F.pad(x[None], (1,) * 4, 'reflect')
    np.astype(x, np.float32) | x.float()
    np.lib.stride_tricks.sliding_window_view(v, 3) | v.unfold(0, 3, 1)
    np.append(x, y, 0) | torch.cat([x, y])
    np.block([[x, y], [y, x]]) | torch.cat([torch.cat([x, y], 1), torch.cat([y, x], 1)])
    np.insert(x, 1, y[0], 0) | torch.cat([x[:1], y[:1], x[1:]])
    np.delete(x, 1, 0) | torch.cat([x[:1], x[2:]]) ;; np.split(x, 2) | x.chunk(2)
    np.array_split(x, 3) | x.tensor_split(3) ;; np.dsplit(x[None], 2) ;; np.unstack(x) | x.unbind()
    np.full_like(x, 2.0) ;; np.meshgrid(x[0], y[0], indexing='ij') ;; np.diagflat(x[0])
    np.vander(v, 4) | torch.linalg.vander(v, N=4) ;; x[1:, ::2] | x[1:, ::2] ;; x[i[0]] | x[i[0]]
    np.take(v, i) ;; np.take_along_axis(x, i, 1) | x.gather(1, i)
    np.compress(i[0] % 2 == 0, x, 0) | x[i[0] % 2 == 0] ;; np.extract(x > 0, x) | x[x > 0]
    np.choose(i % 2, [x, y]) | - ;; np.where(x > 0, x, y)
    np.select([x > 0], [x], y) | torch.where(x > 0, x, y)
    np.piecewise(x, [x > 0], [np.sin, 1]) | -
    np.apply_along_axis(np.sum, 1, x) | torch.stack([row.sum() for row in x])
    np.sort(x) | x.sort()[0] ;; np.partition(x, 2) | - ;; np.searchsorted(np.arange(9.0), x)
    np.outer(x[0], y[0]) ;; np.vecdot(x, y) | torch.linalg.vecdot(x, y)
    np.matvec(x, y[0]) | x @ y[0] ;; np.vecmat(y[0], x) | y[0] @ x ;; np.tensordot(x, y, 1)
    np.kron(x, y[:2, :2] * 1) ;; np.cross(v.reshape(-1, 4)[:, :3], w.reshape(-1, 4)[:, :3], axis=1)
    np.einsum('ij,kj->ik', x, y) ;; np.ediff1d(v) | v.diff() ;; np.gradient(x) ;; np.trapezoid(x)
    np.interp(v, np.arange(len(k)), k) | -
    np.convolve(v, k, 'valid') | F.conv1d(v[None], k.flip(0)[None, None])
    np.correlate(v, k) | F.conv1d(v[None], k[None, None]) ;; np.polyval(k, v) | -
    np.polyfit(v, w, 3) | - ;; np.linalg.solve(A, x) ;; np.linalg.lstsq(A, x)[0]
    np.linalg.matrix_power(A, 5) ;; np.linalg.multi_dot([x, y, A]) ;; np.linalg.tensorsolve(A, x[0])
    np.linalg.tensorinv(A, 1) ;; np.linalg.trace(A) | A.trace()
    np.linalg.outer(x[0], y[0]) | x[0].outer(y[0])
    """),
]


def inputs(side: int, dtype: str) -> dict[str, np.ndarray]:
    """The matrices have this side. The vectors v and w are as large, but for the taps k."""
    rng = np.random.default_rng(0)
    order = min(side, 128)  # the cubic functions
    noise = rng.normal(size=(order, order))
    x, y = rng.normal(size=(2, side, side))
    arrays = {
        "x": x,
        "y": y,
        "u": rng.uniform(0.1, 0.9, (side, side)),
        "v": x.ravel(),
        "w": y.ravel(),
        "k": rng.normal(size=min(side, 16)),
        "A": noise @ noise.T / order + np.eye(order) / 2,
    }
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    return {**arrays, "z": arrays["x"] + 1j * arrays["y"], "i": rng.integers(0, side, (side, side))}


def compiled(source: str, arrays: dict[str, np.ndarray], **scope: Any) -> tuple[Any, list[Any]]:
    """The expression as a function that returns a list, and the arrays that it takes."""
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names = [name for name in arrays if name in used]
    if "A" in used:
        arrays = {name: np.atleast_2d(a)[:128, :128].copy() for name, a in arrays.items()}
    function = eval(f"lambda {', '.join(names)}: {source}", scope)

    def outputs(*operands: Any) -> list[Any]:
        result = function(*operands)
        return list(result) if isinstance(result, tuple | list) else [result]

    return outputs, [arrays[name] for name in names]


def both_passes(function: Any, arrays: list[Any], tensor: Any, backward: Any) -> Callable[[], None]:
    leaves = [tensor(a, requires_grad=a.dtype.kind in "fc") for a in arrays]
    seeds = [y.detach() * 0 + 1 for y in function(*leaves) if y.requires_grad]

    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        if outputs := [y for y in function(*leaves) if y.requires_grad]:
            backward(outputs, seeds)

    return step


def backward_by_sum(outputs: list[Any], seeds: list[Any]) -> None:
    """One backward pass, the same way in both engines."""
    if len(outputs) == 1:
        outputs[0].backward(seeds[0])
    else:
        sum((y * seed).sum().real for y, seed in zip(outputs, seeds, strict=True)).backward()


def best_time(step: Callable[[], Any]) -> float:
    step()
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS_PER_TIMING
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def step_of(engine: str, row: str, arrays: dict[str, np.ndarray]) -> Callable[[], Any] | None:
    """NumPy's forward pass, or another engine's two passes. None if it lacks the function."""
    source, _, theirs = row.partition(" | ")
    if engine == "PyTorch":
        import torch

        if theirs == "-":
            return None
        scope = {"np": torch, "torch": torch, "special": torch.special, "F": torch.nn.functional}
        function, operands = compiled(theirs or source, arrays, **scope)
        return both_passes(function, operands, torch.tensor, backward_by_sum)
    function, operands = compiled(source, arrays, np=np, special=scipy.special)
    if engine == "NumPy":
        return lambda: function(*operands)
    import autograd_lite as ag

    return both_passes(function, operands, ag.Tensor, backward_by_sum)


def measure(engine: str, chosen: list[str], side: int, dtype: str) -> list[float]:
    """Seconds for each row, or NaN."""
    warnings.simplefilter("ignore")
    np.ones(2**21).sum()  # until a large block has been freed, malloc maps fresh pages for each
    arrays = inputs(side, dtype)
    steps = (step_of(engine, row, arrays) for row in chosen)
    return [best_time(step) if step else np.nan for step in steps]


def report(label: str, names: list[str], times: np.ndarray) -> list[str]:
    """Print the table of `times[engine, row]`, and return its summary."""
    print(f"\n{label + ', microseconds':46}", *[f"{name:>9}" for name in ENGINES], " ratio")
    ratios = {}
    for name, (ours, plain, theirs) in zip(names, times.T * 1e6, strict=True):
        line = f"{name[:45]:46}{ours:10.1f}{plain:10.1f}"
        if not np.isnan(theirs):
            ratios[name] = ours / theirs
            line += f"{theirs:10.1f}{ratios[name]:7.2f}"
        print(line)
    summary = [f"{label}: median {np.median(times[0] / times[1]):.1f}x NumPy's forward"]
    if ratios:
        worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:5]
        summary.append(
            f"{label}: median {statistics.median(ratios.values()):.2f}x PyTorch's time, "
            f"{sum(ratio > 3 for ratio in ratios.values())} of {len(ratios)} over 3x; worst: "
            + ", ".join(f"{name} {ratios[name]:.1f}x" for name in worst)
        )
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filters", nargs="*", help="time only expressions with one of these parts")
    parser.add_argument("--sides", type=int, nargs="+", default=[4, 512], help="multiples of 2")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = [row for row in ROWS if any(part in row for part in options.filters or [""])]
    names, summaries = [row.partition(" | ")[0] for row in chosen], []
    for side in options.sides:
        rounds = []
        for engine in ENGINES * options.rounds:
            with multiprocessing.get_context("spawn").Pool(1) as process:
                rounds.append(process.apply(measure, (engine, chosen, side, options.dtype)))
        times = np.median(np.reshape(rounds, (options.rounds, len(ENGINES), -1)), 0)
        summaries += report(f"{side} x {side} {options.dtype}", names, times)
    print("", *summaries, sep="\n")


if __name__ == "__main__":
    main()
