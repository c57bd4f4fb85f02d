"""Time each NumPy function's forward and backward pass against NumPy's forward and PyTorch.

    python benchmarks/functions.py [part of an expression ...]

It needs PyTorch (see requirements.txt). Both engines get float64 inputs and a fixed gradient for
each output. A function that PyTorch lacks is timed against NumPy only.
"""

import ast
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import torch

import autograd_lite as ag

# The side of the matrices x, y, u and A. The vectors v and w are as large, but for the taps k.
SIZES = {"small": 4, "large": 512}
SECONDS_PER_TIMING = 0.02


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


def inputs(side: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    order = min(side, 128)  # the cubic functions
    noise = rng.normal(size=(order, order))
    x, y = rng.normal(size=(2, side, side))
    return {
        "x": x,
        "y": y,
        "u": rng.uniform(0.1, 0.9, (side, side)),
        "v": x.ravel(),
        "w": y.ravel(),
        "k": rng.normal(size=min(side, 16)),
        "A": noise @ noise.T / order + np.eye(order) / 2,
        "i": rng.integers(0, side, (side, side)),
    }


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
    leaves = [tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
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


def measure(row: str, arrays: dict[str, np.ndarray]) -> tuple[float, float, float | None]:
    """Seconds for autograd_lite's two passes, NumPy's forward, and PyTorch's two passes."""
    source, _, theirs = row.partition(" | ")
    function, operands = compiled(source, arrays, np=np, special=scipy.special)
    ours = best_time(both_passes(function, operands, ag.Tensor, backward_by_sum))
    plain = best_time(lambda: function(*operands))
    if theirs == "-":
        return ours, plain, None
    scope = {"np": torch, "torch": torch, "special": torch.special, "F": torch.nn.functional}
    peer, operands = compiled(theirs or source, arrays, **scope)
    return ours, plain, best_time(both_passes(peer, operands, torch.tensor, backward_by_sum))


def main(filters: list[str]) -> None:
    warnings.simplefilter("ignore")
    chosen = [row for row in ROWS if not filters or any(part in row for part in filters)]
    np.ones(2**21).sum()  # until a large block has been freed, malloc maps fresh pages for each
    summaries = []
    for label, side in SIZES.items():
        print(
            f"\n{label + ' inputs, microseconds':46}{'ours':>10}{'NumPy':>10}{'PyTorch':>10}  ratio"
        )
        arrays, ratios, overheads = inputs(side), {}, []
        for row in chosen:
            ours, plain, theirs = measure(row, arrays)
            name = row.partition(" | ")[0]
            line = f"{name[:45]:46}{ours * 1e6:10.1f}{plain * 1e6:10.1f}"
            overheads.append(ours / plain)
            if theirs is not None:
                ratios[name] = ours / theirs
                line += f"{theirs * 1e6:10.1f}{ratios[name]:7.2f}"
            print(line)
        summaries.append(f"{label}: median {statistics.median(overheads):.1f}x NumPy's forward")
        if ratios:
            worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:5]
            summaries.append(
                f"{label}: median {statistics.median(ratios.values()):.2f}x PyTorch's time, "
                f"{sum(ratio > 3 for ratio in ratios.values())} of {len(ratios)} over 3x; worst: "
                + ", ".join(f"{name} {ratios[name]:.1f}x" for name in worst)
            )
    print("", *summaries, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
