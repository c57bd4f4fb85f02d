import errno
import json
import os
import pickle
import stat
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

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


def test_every_dtype_and_layout_against_safetensors(path):
    grid = np.arange(1200 * 700).reshape(1200, 700)  # several chunks
    state = {
        **{np.dtype(code).name: np.arange(3).astype(code) for code in "?bhiqBHIQefdF"},
        **{"transposed": grid.T, "reversed": grid[::-1, ::3], "column": grid[:, 1]},
        **{"broadcast": np.broadcast_to(1.5, (3, 5)), "empty": np.ones((0, 2)), "0-d": np.array(7)},
        **{"big-endian": np.arange(3, dtype=">f4"), "é": np.ones(1)},
    }
    ag.save(state, path)
    ours, theirs = ag.load(path), safetensors.numpy.load_file(path)
    for name, array in state.items():
        expected = array.astype(array.dtype.newbyteorder("="))
        assert_array_equal(theirs[name], expected, strict=True)
        assert_array_equal(ours[name].numpy(), expected, strict=True)


def test_what_a_file_cannot_hold_leaves_nothing(path, monkeypatch):
    with pytest.raises(CheckpointError, match="'z' is complex128"):
        ag.save({"z": np.array([1j])}, path)
    monkeypatch.setattr("autograd_lite._serialize.tensor_file._MAX_HEADER", 1000)
    with pytest.raises(CheckpointError, match="long lists"):
        ag.save({"losses": [0.5] * 1000}, path)
    assert not list(path.parent.iterdir())


def test_saving_and_loading_hold_no_second_copy(path):
    weights = np.ones((3000, 3000), np.float32)
    tracemalloc.start()
    try:
        ag.save({"plain": weights, "transposed": weights.T}, path)
        saving = tracemalloc.get_traced_memory()[1]
        ag.load(path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    size = path.stat().st_size
    assert saving < 0.2 * size and size < loading < 1.2 * size


SHORT_OF_MEMORY = """
import resource, sys
import numpy as np
from autograd_lite import load, save

weights = np.ones(25_000_000, np.float32)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + weights.nbytes // 3,) * 2)
save({"w": weights}, sys.argv[1])
try:
    load(sys.argv[1])
except MemoryError:
    del weights
    print(load(sys.argv[1])["w"].shape)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_a_third_more_memory_is_enough_and_less_is_a_memory_error(path):
    printed = subprocess.check_output([sys.executable, "-c", SHORT_OF_MEMORY, path], text=True)
    assert printed == "(25000000,)\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync a folder")
def test_the_file_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def note(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", note)
    ag.save({}, path)
    assert synced == [(False, False), (True, True)]


SLOW_WRITER = """
import os, sys
import autograd_lite as ag

os.fsync = lambda descriptor: input("writing\\n")
ag.save({"epoch": 1}, sys.argv[1])
"""


def test_a_draft_is_deleted_once_its_writer_is_dead(path):
    others = path.with_name(".notes.partial")
    others.touch()
    command = [sys.executable, "-c", SLOW_WRITER, path.with_name("other.safetensors")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        (draft,) = set(path.parent.glob("*.partial")) - {others}
        ag.save({"epoch": 2}, path)
        assert draft.exists()
        writer.kill()
    ag.save({"epoch": 3}, path)
    assert set(path.parent.iterdir()) == {path, others}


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
