"""Learn a Gaussian process's hyperparameters by differentiating through np.linalg.cholesky."""

import numpy as np
from scipy.optimize import minimize

import autograd_lite as ag

NOISE = 0.1


def kernel(a, b, length, signal):
    return signal**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def negative_log_marginal_likelihood(log_parameters, x, y):
    length, signal, noise = np.exp(log_parameters)
    factor = np.linalg.cholesky(kernel(x, x, length, signal) + noise**2 * np.eye(len(x)))
    whitened = np.linalg.solve(factor, y)
    half_log_determinant = np.sum(np.log(np.diag(factor)))
    return 0.5 * whitened @ whitened + half_log_determinant + 0.5 * len(x) * np.log(2 * np.pi)


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 80)
    y = np.sin(2 * x) + NOISE * rng.normal(size=x.shape)

    fit = minimize(
        ag.value_and_grad(negative_log_marginal_likelihood),
        x0=np.zeros(3),
        args=(x, y),
        jac=True,
        bounds=[(-5, 5)] * 3,
    )
    length, signal, noise = np.exp(fit.x)
    print(f"length scale {length:.3f}, signal {signal:.3f}, noise {noise:.3f} (true {NOISE})")

    grid = np.linspace(-3, 3, 200)
    weights = np.linalg.solve(kernel(x, x, length, signal) + noise**2 * np.eye(len(x)), y)
    error = np.sqrt(np.mean((kernel(grid, x, length, signal) @ weights - np.sin(2 * grid)) ** 2))
    print(f"root mean square error of the posterior mean: {error:.3f}")
    return noise, error


if __name__ == "__main__":
    main()
