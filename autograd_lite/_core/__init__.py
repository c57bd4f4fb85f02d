"""The engine, which needs only NumPy. Read `op`, `node`, `backward`, `tensor` and `trace`."""

# ruff: noqa: F401
from autograd_lite._core.backend import Backend, backend, install
from autograd_lite._core.backward import apply_rules, backward, conjugated
from autograd_lite._core.mode import Observer, ThreadState, mode, next_level
from autograd_lite._core.node import FREED, OUTPUT, Node, output_options
from autograd_lite._core.op import BILINEAR, ELEMENTWISE, LINEAR, REDUCTION, Op, Options, Value
from autograd_lite._core.shapes import Axes, Shape, reduced_shape, shape_of, sum_to_shape
from autograd_lite._core.tensor import BaseTensor, snapshot
from autograd_lite._core.trace import TAPE, Reverse, Trace
