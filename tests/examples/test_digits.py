"""The main job, run as a user runs it, and the IDX files that users bring to it."""

import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import idx

EXAMPLES = Path(idx.__file__).parent


def run(script, *options, cwd):
    command = [sys.executable, EXAMPLES / script, *map(str, options)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def accuracy(done):
    assert done.returncode == 0, done.stderr
    return float(re.search(r"Test accuracy: ([\d.]+)%", done.stdout)[1])


def test_the_main_job_reaches_96_percent(tmp_path):
    done = run("digits.py", cwd=tmp_path)
    assert accuracy(done) >= 96
    assert "1,000 held-out" in done.stdout and "Time per step" in done.stdout
    assert "Conv2d" in (tmp_path / "out" / "digits.svg").read_text(encoding="utf-8")


def test_the_l_layer_network_learns(tmp_path):
    done = run("l_layer_network.py", cwd=tmp_path)
    assert accuracy(done) >= 97
    assert float(re.search(r"AL - Y: (\S+)", done.stdout)[1]) < 1e-9


def encoded(array):
    code = {np.dtype(name): code for code, name in idx.DTYPES.items()}[array.dtype]
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


LABELS = np.arange(63, dtype=np.uint8) % 3
IMAGES = np.zeros((63, 9, 6), np.uint8)
IMAGES[np.arange(63), 3 * LABELS] = 255  # each class is a bar at another height


def write_data(folder, name="{split}-{kind}-idx{n}-ubyte", pack=bytes, splits=("train", "t10k")):
    for split in splits:
        for kind, array in [("images", IMAGES), ("labels", LABELS)]:
            path = folder / name.format(split=split, kind=kind, n=array.ndim)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pack(encoded(array)))


def test_training_on_a_folder_with_other_sizes_and_no_test_files(tmp_path):
    write_data(tmp_path / "my data", splits=["train"])
    assert accuracy(run("digits.py", "--data", "my data", "--epochs", 20, cwd=tmp_path)) == 100


def test_a_wrong_folder_gets_one_line(tmp_path):
    done = run("digits.py", "--data", tmp_path, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == f"error: {tmp_path} has no file like train-images-idx3-ubyte(.gz).\n"


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{split}-{kind}-idx{n}-ubyte", bytes),
        ("{split}-{kind}-idx{n}-ubyte.gz", gzip.compress),
        ("{split}-{kind}-idx{n}-ubyte.gz", bytes),  # unpacked by the browser
        ("{split}-{kind}-idx{n}-ubyte", gzip.compress),
        ("{split}-{kind}.idx{n}-ubyte", bytes),  # unpacked on Windows
        ("MNIST/raw/{split}-{kind}-idx{n}-ubyte", bytes),  # torchvision
        ("{split}-{kind}-idx{n}-ubyte/{split}-{kind}-idx{n}-ubyte", bytes),  # Kaggle
        ("{split}/{split}-{kind}-idx{n}-ubyte", bytes),
        ("{split}/{kind}-idx{n}-ubyte", bytes),
        ("MNIST/{split}/{kind}/{split}-{kind}-idx{n}-ubyte", bytes),
        ("{split} set/{split}-{kind}-idx{n}-ubyte", bytes),
        ("emnist-digits-{split}-{kind}-idx{n}-ubyte.gz", gzip.compress),
    ],
)
def test_files_as_users_have_them(tmp_path, name, pack):
    write_data(tmp_path, name, pack)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"macOS metadata")
    splits = idx.load(tmp_path)
    assert list(splits) == ["train", "test"]
    for images, labels in splits.values():
        assert np.array_equal(images, IMAGES) and np.array_equal(labels, LABELS)


def test_wide_types_are_big_endian(tmp_path):
    (tmp_path / "file").write_bytes(encoded(np.array([1.5, -2], ">f4")))
    assert idx.read(tmp_path / "file").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not an IDX file"),
        (b"<!DOCTYPE html>", "not an IDX file.*DOCTYPE"),
        (encoded(IMAGES)[:9], "cut off"),
        (encoded(IMAGES)[:-1], "partly downloaded"),
        (gzip.compress(encoded(IMAGES), mtime=0)[:-20], "partly downloaded"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "promises shape"),
        (encoded(IMAGES[:5]), r"\(5, 9, 6\) and \(63,\)"),
        (encoded(LABELS), "count, height, width"),
        (encoded(IMAGES[:, :4]), "differ in size"),
        (encoded(np.full(IMAGES.shape, np.nan, ">f4")), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_what_is_wrong(tmp_path, contents, message):
    write_data(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        idx.load(tmp_path)


def test_two_data_sets_are_never_mixed(tmp_path):
    write_data(tmp_path / "MNIST" / "raw")
    write_data(tmp_path / "KMNIST" / "raw")
    with pytest.raises(ValueError, match="several data sets"):
        idx.load(tmp_path)
    assert list(idx.load(tmp_path, "mnist")) == ["train", "test"]


@pytest.mark.parametrize(
    ("training", "test"), [("train", "test"), ("", "test"), ("", "more/raw"), ("raw", "")]
)
def test_test_files_in_another_folder_are_found(tmp_path, training, test):
    write_data(tmp_path / training, splits=["train"])
    write_data(tmp_path / test, splits=["t10k"])
    assert list(idx.load(tmp_path)) == ["train", "test"]


def test_the_test_files_of_a_data_set_further_down_are_not_taken(tmp_path):
    write_data(tmp_path, splits=["train"])
    write_data(tmp_path / "KMNIST" / "raw")
    assert list(idx.load(tmp_path)) == ["train"]
    assert list(idx.load(tmp_path, "KMNIST")) == ["train", "test"]


def test_test_files_that_may_or_may_not_belong_are_named(tmp_path):
    write_data(tmp_path, splits=["train"])
    write_data(tmp_path, "qmnist-{split}-{kind}-idx{n}-ubyte", splits=["test"])
    with pytest.raises(ValueError, match=r"qmnist-test-images.*may not belong"):
        idx.load(tmp_path)
    for folder in "ab":
        write_data(tmp_path / folder, splits=["t10k"])
    with pytest.raises(ValueError, match="both fit"):
        idx.load(tmp_path)


def test_test_files_in_another_data_set_s_folder_are_not_guessed_at(tmp_path):
    write_data(tmp_path / "MNIST", splits=["train"])
    write_data(tmp_path / "KMNIST", splits=["t10k"])
    with pytest.raises(ValueError, match=r"KMNIST.*may not belong"):
        idx.load(tmp_path)


def test_emnist_asks_for_one_of_its_sets(tmp_path):
    names = ["balanced", "byclass", "bymerge", "digits", "letters", "mnist"]
    for count, name in enumerate(names, 11):
        for split in ("train", "test"):
            for kind, array in [("images", IMAGES), ("labels", LABELS)]:
                path = tmp_path / f"emnist-{name}-{split}-{kind}-idx{array.ndim}-ubyte"
                path.write_bytes(encoded(array[:count]))
    done = run("digits.py", "--data", ".", cwd=tmp_path)
    assert "--data-set" in done.stderr and all(name in done.stderr for name in names)
    done = run("digits.py", "--data", ".", "--data-set", "mnist", "--epochs", 1, cwd=tmp_path)
    assert "Training on 16 images" in done.stdout and "16 held-out" in done.stdout
    assert len(idx.load(tmp_path, "emnist-letters")["test"][1]) == 15
    with pytest.raises(ValueError, match=r"no data set named 'kanji'.*emnist-letters"):
        idx.load(tmp_path, "kanji")
