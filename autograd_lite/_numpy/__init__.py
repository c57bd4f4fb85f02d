"""NumPy's functions as compositions of the primitives. Importing this registers them.

A composition takes arrays and tensors of any level, and calls primitives or plain `np.foo`.
"""

from autograd_lite._numpy import (  # noqa: F401
    building,
    elementwise,
    indexing,
    joining,
    moments,
    norms,
    padding,
    products,
    queries,
    reductions,
    selecting,
    shapes,
    ufuncs,
)
