"""Fit a damped oscillation with scipy.optimize, given exact gradients and Hessian products."""

import numpy as np
from scipy.optimize import minimize

import autograd_lite as ag

TRUTH = np.array([2.0, 0.3, 1.5, 0.4])
NAMES = ["amplitude", "decay", "frequency", "phase"]
NOISE = 0.1


def model(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def main():
    t = np.linspace(0, 10, 200)
    y = model(TRUTH, t) + NOISE * np.random.default_rng(0).normal(size=t.shape)

    def negative_log_likelihood(parameters):
        return 0.5 * np.sum(((model(parameters, t) - y) / NOISE) ** 2)

    fit = minimize(
        ag.value_and_grad(negative_log_likelihood),
        x0=np.array([1.0, 0.5, 1.3, 0.0]),
        jac=True,
        hessp=lambda x, v: ag.hvp(negative_log_likelihood, (x,), (v,))[0],
        method="trust-ncg",
    )
    # The inverse of the curvature at the optimum is the covariance of the estimate.
    errors = np.sqrt(np.diag(np.linalg.inv(ag.hessian(negative_log_likelihood)(fit.x))))
    print(f"{fit.nit} iterations")
    for name, value, error, truth in zip(NAMES, fit.x, errors, TRUTH, strict=True):
        print(f"{name:>9} = {value:.3f} +/- {error:.3f}  (true {truth})")
    return fit, errors


if __name__ == "__main__":
    main()
