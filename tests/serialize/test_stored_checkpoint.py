from pathlib import Path

from numpy.testing import assert_allclose

import autograd_lite as ag
from tests.serialize.training_run import build, train


def test_a_run_saved_in_format_version_1_resumes():
    saved, parts = ag.load(Path(__file__).with_name("version_1.safetensors")), build()
    assert saved["half"]["state"][0]["exp_avg"].dtype == "float16"
    ag.set_rng_state(saved["random"])
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    for x in parts["loader"]:
        train(parts, x)
    for key, value in parts["model"].state_dict().items():
        tolerance = 2e-3 if value.dtype == "float16" else 1e-6
        assert_allclose(value, saved["model at the end"][key], atol=tolerance)
