"""`Tensor`: NumPy's interface, views and writes, on top of the core."""

from autograd_lite._tensor import dispatch as dispatch  # connects `Tensor` to the primitives
