import errno
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite.data import DataLoader
from autograd_lite.errors import CheckpointError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_structure_and_strided_arrays_come_back(path):
    matrix, plain = np.arange(6.0).reshape(2, 3).T, {3: (None, [1, np.inf], "é"), "empty": {}}
    ag.save({"a.b": matrix, "a": {"b": ag.Tensor(2)}, **plain}, path)
    state = ag.load(path)
    assert state.pop("a.b").tolist() == matrix.tolist() and state.pop("a")["b"].shape == ()
    assert state == plain
    assert safetensors.numpy.load_file(path)["a.b"].tolist() == matrix.tolist()


@pytest.mark.parametrize(("dtype", "data"), [("BF16", b"\xc0\x3f"), ("F16", b"\x00\x3e")])
def test_half_precision_files_load(path, dtype, data):
    header = json.dumps({"weight": {"dtype": dtype, "shape": [1, 1], "data_offsets": [0, 2]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
    layer = nn.Linear(1, 1, bias=False)
    layer.load_state_dict(ag.load(path))
    assert layer.weight.item() == 1.5 and layer.weight.dtype == np.float32


def test_bad_files_are_named(path):
    ag.save({"w": np.ones(4)}, path)
    newer = safetensors.numpy.save({}, {"autograd_lite.version": "2"})
    for data, cause in [
        (path.read_bytes()[:-1], "truncated"),
        (pickle.dumps({}), "pickle"),
        (b"", "empty"),
        (b"some words, not weights", "not a safetensors"),
        (newer, "version 2"),
    ]:
        path.write_bytes(data)
        with pytest.raises(CheckpointError, match=cause):
            ag.load(path)


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    ag.save({"epoch": 1}, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ag.save({"epoch": 2}, path)
    assert ag.load(path) == {"epoch": 1} and list(path.parent.iterdir()) == [path]


def test_a_mismatch_lists_everything_and_changes_nothing():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1, bias=False))
    before = model[0].weight.item()
    with pytest.raises(CheckpointError, match=r"(?s)0.bias.*\(2,\).*missing.*1.weight.*extra"):
        model.load_state_dict({"0.weight": [[9.0]], "0.bias": [1.0, 2.0], "extra": 1})
    assert model[0].weight.item() == before


@pytest.mark.parametrize("wrapper", [lambda f: f, ag.compile])
def test_a_run_resumes_exactly_in_the_middle_of_an_epoch(path, wrapper):
    data = np.random.default_rng(0).random((12, 3), np.float32), np.arange(12) % 2

    def run(seed, resume):
        ag.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
        optimizer, loader = ag.optim.AdamW(model.parameters()), DataLoader(data, 4, shuffle=True)
        parts, losses = {"model": model, "optimizer": optimizer, "loader": loader}, []

        @wrapper
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        if resume:
            saved = ag.load(path)
            ag.set_rng_state(saved["random"])
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        for x, y in (batch for _ in range(2) for batch in loader):
            losses.append(step(x, y).item())
            if len(losses) == 2 and not resume:
                states = {name: part.state_dict() for name, part in parts.items()}
                ag.save({**states, "random": ag.get_rng_state()}, path)
        return losses, model[1].running_var.tolist()

    losses, variance = run(0, resume=False)
    assert run(1, resume=True) == (losses[2:], variance)
