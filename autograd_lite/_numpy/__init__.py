"""NumPy's functions as compositions of the primitives. Importing this registers them.

A composition takes arrays and tensors of any level, and calls primitives or plain `np.foo`.
"""

from autograd_lite._numpy import (  # noqa: F401
    building,
    calculus,
    einsum,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    moments,
    norms,
    padding,
    polynomials,
    products,
    quantiles,
    queries,
    reductions,
    selecting,
    shapes,
    sorting,
    ufuncs,
)
