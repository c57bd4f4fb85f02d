"""One module per library. Each is imported only by the process that times it."""

import importlib
from collections.abc import Callable

from benchmarks.workloads import load

# name: (module, compiled)
ENGINES = {
    "ag-compiled": ("ours", True),
    "ag-eager": ("ours", False),
    "torch-eager": ("pytorch", False),
    "torch-compile": ("pytorch", True),
    "jax-jit": ("xla", True),
}


def make_step(
    workload: str, engine: str = "ag-compiled", batch_seed: int = 0, **options: bool
) -> Callable[[], float]:
    """A function that takes one step and returns the loss. Also the way in for a profiler.

    Options: `inference` computes the loss alone; `distributed` averages gradients over ranks;
    `keep_python` logs the loss, and skips the update unless it is finite, inside the step.
    For our engine, the result has the attributes `function` (the step itself) and `batch`.
    """
    module, compiled = ENGINES[engine]
    loaded = load(workload)
    if batch_seed:
        loaded.batch = load(workload, batch_seed).batch
    return importlib.import_module(f"{__name__}.{module}").build(loaded, compiled, **options)
