"""What a shape costs when it first comes, and once it is known; and how costs grow with size.

Run as `python -m benchmarks.changing_shapes`. The cache starts cold.
"""

import os
import statistics
import tempfile
import time
import tracemalloc

import numpy as np
import torch

import autograd_lite as ag
from benchmarks import workloads
from benchmarks.engines import ours, pytorch


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def race(title, make, sizes):
    """Ours is one function that meets each size in turn. `make(size)` is the workload."""
    print(f"{title}: ms for a new shape, and for a known one")
    batches = [[ag.Tensor(array) for array in make(size).batch] for size in sizes]
    for engine in ("ag-compiled", "ag-eager", "torch-eager"):
        if engine == "torch-eager":
            calls = [(pytorch.build(make(size), False),) for size in sizes]
        else:
            function = ours.build(make(sizes[0]), engine == "ag-compiled").function
            calls = [(function, *batch) for batch in batches]
        first, *later = ([seconds(*call) for call in calls] for _ in range(30))
        new, known = statistics.mean(first[1:]), statistics.median(map(statistics.mean, later))
        print(f"  {engine:12} {1e3 * new:8.2f} {1e3 * known:8.2f}")
    torch.set_flush_denormal(False)  # PyTorch's engine turned it on for the whole process


def chain(length):
    x = y = ag.Tensor([1.0], requires_grad=True)
    for _ in range(length):
        y = y * 1.0001 + x
    y.backward()


def growth(title, job, size):
    print(f"{title}: size, seconds, MB")
    for n in (size, 10 * size):
        elapsed = seconds(job, n)
        tracemalloc.start()
        job(n + 1)
        print(f"  {n:12} {elapsed:8.2f} {tracemalloc.get_traced_memory()[1] / 1e6:8.1f}")
        tracemalloc.stop()


def main():
    rng = np.random.default_rng(0)

    def mlp(rows):
        return workloads.mlp(rng, (784, 256, 128, 10), rows)

    def gru(steps):
        return workloads.gru(rng, steps, 16, 32, 64)

    def jacobian(entries):
        ag.jacobian(np.tanh)(np.ones(int(entries**0.5)))

    race("mlp, batches of 128 and a last one of 80", mlp, [128, 80])
    race("gru, 21 lengths from 30 to 70", gru, range(30, 71, 2))
    growth("A graph, forward and backward, by length", chain, 10_000)
    growth("Compiling a gru, by steps", lambda steps: ours.build(gru(steps), True)(), 25)
    growth("A Jacobian, by entries", jacobian, 1_000_000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AUTOGRAD_LITE_CACHE"] = folder
        main()
