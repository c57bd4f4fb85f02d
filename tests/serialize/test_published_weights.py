"""Weights as other people publish them: in shards, in narrow types, and in other formats."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import split_state_dict_into_shards_factory
from numpy.testing import assert_array_equal

import autograd_lite as ag
from autograd_lite.errors import CheckpointError

WEIGHTS = {f"layer{i}.weight": np.full((2, 2), i, np.float32) for i in range(5)}
FP8 = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]


@pytest.fixture
def index(tmp_path):
    split = split_state_dict_into_shards_factory(
        WEIGHTS,
        get_storage_size=lambda array: array.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=32,
    )
    for shard, names in split.filename_to_tensors.items():
        safetensors.numpy.save_file({name: WEIGHTS[name] for name in names}, tmp_path / shard)
    (tmp_path / "._model.safetensors").write_bytes(b"macOS metadata")
    (tmp_path / "config.json").write_text('{"hidden_size": 2}')
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(
        json.dumps({"metadata": split.metadata, "weight_map": split.tensor_to_filename})
    )
    return path


def as_lists(state):
    return {name: value.tolist() for name, value in state.items()}


def test_shards_load_by_their_index_or_folder(index):
    assert as_lists(ag.load(index)) == as_lists(ag.load(index.parent)) == as_lists(WEIGHTS)


def test_a_folder_with_one_file_loads(tmp_path):
    safetensors.numpy.save_file(WEIGHTS, tmp_path / "model.safetensors")
    assert as_lists(ag.load(tmp_path)) == as_lists(WEIGHTS)


def test_a_checkpoint_may_be_named_like_an_index(tmp_path):
    ag.save({"epoch": 1}, tmp_path / "run.json")
    assert ag.load(tmp_path / "run.json") == {"epoch": 1}


SECOND = "model-00002-of-00003.safetensors"


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        (SECOND, None, f"1 of the 3 shards.*{SECOND}"),
        (SECOND, safetensors.numpy.save({}), "lists 'layer2.weight' in"),
        (SECOND, b"version https://git-lfs.github.com/spec/v1", f"{SECOND} is a Git LFS pointer"),
        ("model.safetensors.index.json", None, "a shard, but the folder has no index"),
        ("model.safetensors.index.json", b'{"weight_map": {"a', "not an index"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../b"}}', "outside its folder"),
        ("consolidated.safetensors", b"", "several models.*consolidated"),
    ],
    ids=["no shard", "other shard", "pointer", "no index", "cut index", "outside", "two models"],
)
def test_what_is_wrong_with_a_folder_is_named(index, name, contents, cause):
    path = index.with_name(name)
    path.unlink() if contents is None else path.write_bytes(contents)
    with pytest.raises(CheckpointError, match=cause):
        ag.load(index.parent)


def test_folders_and_files_without_weights_are_named(tmp_path):
    with pytest.raises(CheckpointError, match=r"no \.safetensors file in it"):
        ag.load(tmp_path)
    np.save(tmp_path / "w.npy", 1.0)
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK\x03\x04")
    (tmp_path / "config.json").write_text('{"hidden_size": 2}')
    (tmp_path / "model.gguf").write_bytes(b"GGUF\x03\0\0\0{\0\0\0\0\0\0\0")
    for name, cause in {
        "": "pytorch_model.bin.*pickle",
        "w.npy": "np.load",
        "config.json": "not an index",
        "model.gguf": "GGUF",
    }.items():
        with pytest.raises(CheckpointError, match=cause):
            ag.load(tmp_path / name)


@pytest.mark.parametrize("name", ["bfloat16", *(f"float8_{name}" for name in FP8)])
def test_narrow_types_become_float32(name, tmp_path):
    values = np.tile(np.float32([[0.25], [1], [8]]), 100_000)  # more than one chunk
    safetensors.numpy.save_file({"w": values.astype(getattr(ml_dtypes, name))}, tmp_path / "w")
    assert_array_equal(ag.load(tmp_path / "w")["w"].numpy(), values, strict=True)


@pytest.mark.parametrize("name", FP8)
def test_every_fp8_value_against_pytorch(name, tmp_path):
    torch = pytest.importorskip("torch")
    values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    pytest.importorskip("safetensors.torch").save_file({"w": values}, tmp_path / "w")
    assert_array_equal(ag.load(tmp_path / "w")["w"].numpy(), values.float().numpy())


def test_a_type_of_under_a_byte_is_named(tmp_path):
    header = json.dumps({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(CheckpointError, match="'w' is quantised to F4"):
        ag.load(tmp_path / "w")


def test_the_advised_conversion_takes_tied_and_transposed_weights_from_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors.torch")
    tied = torch.arange(6.0).reshape(2, 3)
    state = {"embedding.weight": tied, "head.weight": tied, "transposed": tied.T}
    torch.save(state, path := tmp_path / "model.pt")
    with pytest.raises(CheckpointError) as refusal:
        ag.load(path)
    advice = re.search(r"safetensors\.torch.*new_path\)", str(refusal.value))[0]
    names = {"path": path, "new_path": tmp_path / "new"}
    exec(advice, {"torch": torch, "safetensors": safetensors, **names})
    assert as_lists(ag.load(tmp_path / "new")) == as_lists(state)
