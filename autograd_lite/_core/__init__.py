"""The engine, which needs only NumPy. Read `op`, `node`, `backward`, `tensor` and `trace`."""

from autograd_lite._core.backend import Backend, backend, install
from autograd_lite._core.backward import apply_rules, backward, conjugated
from autograd_lite._core.dtypes import (
    dtype_of,
    is_bool,
    is_complex,
    is_float,
    is_inexact,
    is_integer,
    is_number,
)
from autograd_lite._core.mode import (
    Observer,
    ThreadState,
    enable_grad,
    is_grad_enabled,
    mode,
    next_level,
    no_grad,
)
from autograd_lite._core.node import FREED, OUTPUT, Node, output_options
from autograd_lite._core.op import (
    BILINEAR,
    ELEMENTWISE,
    GENERAL,
    LINEAR,
    REDUCTION,
    Op,
    Options,
    Rule,
    Value,
)
from autograd_lite._core.shapes import Axes, Shape, reduced_shape, shape_of, sum_to_shape
from autograd_lite._core.tensor import BaseTensor, snapshot
from autograd_lite._core.trace import TAPE, Reverse, Trace
# ruff: noqa: F401
