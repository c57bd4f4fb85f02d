"""Compiled transforms against jax.jit, and the peak memory that checkpoint saves.

    python benchmarks/transforms.py [--seconds 2] [--engines autograd_lite jax]

Each engine runs in a process of its own, with its default threads, and the results must agree.
"""

import argparse
import multiprocessing
import statistics
import time
import timeit
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def per_example_gradients(engine, xp):
    """A 64-64-64-10 MLP with cross-entropy, on 128 examples, in float32."""

    def loss(params, x, target):
        for w, b in params[:-1]:
            x = xp.tanh(x @ w + b)
        logits = x @ params[-1][0] + params[-1][1]
        shifted = logits - logits.max()
        return xp.log(xp.exp(shifted).sum()) - (shifted * target).sum()

    rng = np.random.default_rng(0)
    params = [
        (rng.standard_normal((64, n), np.float32) / 8, np.zeros(n, np.float32))
        for n in (64, 64, 10)
    ]
    x = rng.standard_normal((128, 64), np.float32)
    targets = np.eye(10, dtype=np.float32)[rng.integers(10, size=128)]
    return engine.vmap(engine.grad(loss), in_axes=(None, 0, 0)), (params, x, targets)


def rosenbrock(engine, xp):
    """value_and_grad in 1,000 dimensions, in float64."""

    def f(x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return engine.value_and_grad(f), (np.random.default_rng(0).standard_normal(1000),)


def flat(tree):
    if isinstance(tree, list | tuple):
        return np.concatenate([flat(part) for part in tree])
    return np.ravel(tree)


def measure(name, workload, seconds):
    """(the first call's time, the median time of later calls, the result)."""
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        function, arguments = workload(jax, jax.numpy)
        compiled, arguments = jax.jit(function), jax.device_put(arguments)

        def call():
            return jax.block_until_ready(compiled(*arguments))
    else:
        import autograd_lite as ag

        function, arguments = workload(ag, np)
        compiled = ag.compile(function)

        def call():
            return compiled(*arguments)

    def timed():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first, end = timed(), time.perf_counter() + seconds
    times = [timed()]
    while time.perf_counter() < end:
        times.append(timed())
    return first, statistics.median(times), flat(call())


def checkpoint_memory(checkpointed):
    """64 layers of width 256 on 1,024 rows in float32, as 8 blocks of 8."""
    import autograd_lite as ag
    from autograd_lite import nn

    blocks = [
        nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.Tanh())])
        for _ in range(8)
    ]
    model, data = nn.Sequential(*blocks), np.ones((1024, 256), np.float32)

    def step():
        model.zero_grad()
        x = data
        for block in blocks:
            x = ag.checkpoint(block)(x) if checkpointed else block(x)
        x.sum().backward()

    tracemalloc.start()  # before the first step, so that buffers kept for reuse count too
    step(), step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, statistics.median(timeit.repeat(step, number=1, repeat=5))


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    engines = ["autograd_lite", "jax"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each case")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    options = parser.parse_args()
    for workload in (per_example_gradients, rosenbrock):
        print(f"{workload.__name__}: {workload.__doc__}")
        results = []
        for name in options.engines:
            first, median, out = in_own_process(measure, name, workload, options.seconds)
            results.append(out)
            np.testing.assert_allclose(out, results[0], rtol=1e-3, atol=1e-4)
            print(f"  {name:14} {median * 1e6:10.1f} µs a call, {first:.2f} s for the first")
    print(f"checkpoint: {checkpoint_memory.__doc__}")
    for label in ("plain", "checkpoint"):
        peak, median = in_own_process(checkpoint_memory, label == "checkpoint")
        print(f"  {label:14} {peak / 2**20:10.1f} MiB at the peak, {median * 1e3:.0f} ms a step")


if __name__ == "__main__":
    main()
