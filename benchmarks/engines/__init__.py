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


def make_step(workload: str, engine: str = "ag-compiled", **options: bool) -> Callable[[], float]:
    """A function that takes one step and returns the loss. Also the way in for a profiler.

    Options: `inference` computes the loss alone; `distributed` averages gradients over ranks.
    For our engine, the result's `function(*batch)` is the compiled function and its arguments.
    """
    module, compiled = ENGINES[engine]
    build = importlib.import_module(f"{__name__}.{module}").build
    return build(load(workload), compiled, **options)
