"""Which primitives a run has never reached."""

import gc
import importlib
import pkgutil
from contextlib import contextmanager
from unittest import mock

import autograd_lite as ag
from autograd_lite._compile.eager.backend import KernelBackend
from autograd_lite._compile.runtime import executable
from autograd_lite._core import FREED, OUTPUT, Op
from tests.compile.programs import as_ours


def every_primitive():
    """All but the collectives, which need several processes, and the graph's two markers."""
    for package in pkgutil.iter_modules(ag.__path__, "autograd_lite."):
        if package.name != "autograd_lite.distributed":
            path = getattr(importlib.import_module(package.name), "__path__", [])
            for module in pkgutil.walk_packages(path, f"{package.name}."):
                importlib.import_module(module.name)
    return {x for x in gc.get_objects() if type(x) is Op} - {FREED, OUTPUT}


@contextmanager
def unreached():
    """A set of primitives, which each leaves when it is run or compiled."""
    left, run, make_plan = every_primitive(), KernelBackend.run, executable.make_plan
    apply = ag.Tensor._apply

    def noting_run(backend, op, arrays, options):
        left.discard(op)
        return run(backend, op, arrays, options)

    def noting_apply(op, operands, options):
        left.discard(op)
        return apply(op, operands, options)

    def noting_plan(program, request):
        left.difference_update(step.op for step in program.instructions)
        return make_plan(program, request)

    with (
        mock.patch.object(KernelBackend, "run", as_ours(noting_run)),
        mock.patch.object(ag.Tensor, "_apply", staticmethod(as_ours(noting_apply))),
        mock.patch.object(executable, "make_plan", noting_plan),
    ):
        yield left
