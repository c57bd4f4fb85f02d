"""The three model examples, on tiny data and weights that the tests make."""

import importlib
import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import autograd_lite as ag
from autograd_lite import nn


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    for split in ("train", "t10k"):
        labels = np.arange(20, dtype=np.uint8) % 2
        images = np.repeat(labels * 200, 64).tobytes()
        Path(f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 20, 8, 8) + images)
        Path(f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, 20) + labels.tobytes()
        )

    def load(name, options):
        monkeypatch.setattr(sys, "argv", [name, *options.split()])
        return importlib.import_module(name)

    return load


def test_fashion_mnist(example, capsys):
    example("fashion_mnist", "--data . --epochs 30 --plot curve.png").main()
    assert "100.00%" in capsys.readouterr().out and Path("curve.png").stat().st_size


def test_resnet18(example, monkeypatch):
    options = "--data . --weights w --steps 1 --batch-size 4 --size 16 --save tuned"
    script = example("resnet18", options)
    monkeypatch.setattr(ag, "compile", lambda f: f)  # compiling 20 convolutions takes too long
    with nn.default_layout("NCHW"):
        model = script.ResNet18()
    assert sum(p.size for p in model.parameters()) == 11_689_512
    ag.save(model.state_dict(), "w")
    script.main()
    assert (ag.load("tuned")["conv1.weight"] != model.conv1.weight).any()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_text_reads_the_same_however_it_was_saved(example, encoding, newline):
    Path("text").write_text("café\nZoë\n", encoding, newline=newline)
    assert example("distilgpt2", "").read_text(Path("text")) == "café\nZoë\n"


def test_distilgpt2(example, capsys):
    script = example("distilgpt2", "text --model . --steps 30 --context 4 --prompt a --generate 5")
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 8, "vocab_size": 3}
    config = {**sizes, "resid_pdrop": 0.1}
    Path("config.json").write_text(json.dumps(config))
    ag.manual_seed(0)
    ag.save(script.GPT2(config).state_dict(), "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2}, "c"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    Path("text").write_text("a b c " * 40, "utf-16")
    script.main()
    report, text = capsys.readouterr().out.splitlines()
    assert float(report.split()[4]) < float(report.split()[2]) and len(text.split()) == 6
