import numpy as np
import pytest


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
