"""`numpy.linalg`, with tensors as the results even if no argument was one."""

import numpy as _np

from autograd_lite._numpy.public import public as _public
from autograd_lite._numpy.public import public_any as _public_any

cholesky = _public(_np.linalg.cholesky)
cond = _public(_np.linalg.cond)
cross = _public(_np.linalg.cross)
det = _public(_np.linalg.det)
diagonal = _public(_np.linalg.diagonal)
eig = _public_any(_np.linalg.eig)
eigh = _public_any(_np.linalg.eigh)
eigvals = _public(_np.linalg.eigvals)
eigvalsh = _public(_np.linalg.eigvalsh)
inv = _public(_np.linalg.inv)
lstsq = _public_any(_np.linalg.lstsq)
matmul = _public(_np.linalg.matmul)
matrix_norm = _public(_np.linalg.matrix_norm)
matrix_power = _public(_np.linalg.matrix_power)
matrix_rank = _public(_np.linalg.matrix_rank)
matrix_transpose = _public(_np.linalg.matrix_transpose)
multi_dot = _public(_np.linalg.multi_dot)
norm = _public(_np.linalg.norm)
outer = _public(_np.linalg.outer)
pinv = _public(_np.linalg.pinv)
qr = _public_any(_np.linalg.qr)
slogdet = _public_any(_np.linalg.slogdet)
solve = _public(_np.linalg.solve)
svd = _public_any(_np.linalg.svd)
svdvals = _public(_np.linalg.svdvals)
tensordot = _public(_np.linalg.tensordot)
tensorinv = _public(_np.linalg.tensorinv)
tensorsolve = _public(_np.linalg.tensorsolve)
trace = _public(_np.linalg.trace)
vecdot = _public(_np.linalg.vecdot)
vector_norm = _public(_np.linalg.vector_norm)

LinAlgError = _np.linalg.LinAlgError
