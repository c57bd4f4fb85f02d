import os
import socket

import numpy as np
import pytest

# Whichever transport MPI picks, the tests' traffic stays on shared memory or the loopback device.
os.environ.setdefault("UCX_TLS", "self,sm")
os.environ.setdefault("FI_PROVIDER", "tcp")
os.environ.setdefault("FI_TCP_IFACE", socket.if_indextoname(1))


@pytest.fixture(scope="session")
def finite_differences():
    """Central differences of a scalar function of plain arrays: one gradient per array."""

    def differentiate(function, *arrays, step=1e-6):
        arrays = [np.array(array, float) for array in arrays]
        gradients = [np.zeros(array.shape) for array in arrays]
        for array, gradient in zip(arrays, gradients, strict=True):
            for place in np.ndindex(array.shape):
                middle = array[place]
                array[place] = middle + step
                above = function(*arrays)
                array[place] = middle - step
                gradient[place] = (above - function(*arrays)) / (2 * step)
                array[place] = middle
        return gradients

    return differentiate
