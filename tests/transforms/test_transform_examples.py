import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_scipy_fit_recovers_the_parameters():
    example = load("scipy_fit")
    fit, errors = example["main"]()
    assert fit.success
    assert np.all(errors < 0.05)
    assert np.all(np.abs(fit.x - example["TRUTH"]) < 3 * errors)


def test_gaussian_process_finds_the_noise_level():
    noise, error = load("gaussian_process")["main"]()
    assert 0.08 < noise < 0.12
    assert error < 0.06


def test_physics_informed_network_solves_the_equation():
    assert load("physics_informed")["main"](steps=300) < 0.01
