"""Race PyTorch on ResNet-18 and distilgpt2, or with --check compare logits and gradients."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.cell import measure

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "examples"))

WORKLOADS = ["resnet18", "resnet18-inference", "distilgpt2"]
ENGINES = ["torch", "torch.compile", "eager", "compiled"]


def batch(workload, size=None):
    rng = np.random.default_rng(0)
    if workload == "distilgpt2":
        tokens = rng.integers(50257, size=(size or 4, 65))
        return tokens[:, :-1].copy(), tokens[:, 1:].ravel()
    images = rng.standard_normal((size or 8, 3, 224, 224), np.float32)
    return images, rng.integers(1000, size=len(images))


def our_model(workload):
    import distilgpt2
    import resnet18

    # Dropout is off for every engine, so that their losses can be compared.
    if workload == "distilgpt2":
        return distilgpt2.pretrained().eval()
    return resnet18.pretrained().train(workload == "resnet18")


def torch_resnet():
    from safetensors.torch import load_file
    from torch import nn

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(a, b, 3, b // a, 1, bias=False), nn.BatchNorm2d(b)
            self.conv2, self.bn2 = nn.Conv2d(b, b, 3, 1, 1, bias=False), nn.BatchNorm2d(b)
            shortcut = [nn.Conv2d(a, b, 1, 2, bias=False), nn.BatchNorm2d(b)] if a != b else []
            self.downsample = nn.Sequential(*shortcut)

        def forward(self, x):
            change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
            return (change + self.downsample(x)).relu_()

    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "stem": nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        **{
            f"layer{i}": nn.Sequential(Block(a, b), Block(b, b))
            for i, (a, b) in enumerate(widths, 1)
        },
        "pool": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "fc": nn.Linear(512, 1000),
    }
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def torch_model(workload):
    """The model, and a function that gives its logits."""
    if workload != "distilgpt2":
        model = torch_resnet().train(workload == "resnet18")
        return model, model
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").eval()
    return model, lambda x: model(x, use_cache=False).logits


def loss_of(functional, logits, y):
    return functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), y)


def make_step(workload, engine):
    x, y = batch(workload)
    if engine.startswith("torch"):
        import torch as library

        (model, logits), x, y = torch_model(workload), library.tensor(x), library.tensor(y)
        if x.ndim == 4:
            model.to(memory_format=library.channels_last)
            x = x.contiguous(memory_format=library.channels_last)
        logits = library.compile(logits, dynamic=False) if engine == "torch.compile" else logits
        optimizer = library.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    else:
        import autograd_lite as library

        logits = our_model(workload)
        optimizer = library.optim.AdamW(logits.parameters(), lr=1e-5)
    functional, no_grad = library.nn.functional, library.no_grad

    def infer(x, y):
        with no_grad():
            return loss_of(functional, logits(x), y)

    def train(x, y):
        optimizer.zero_grad()
        loss = loss_of(functional, logits(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step = infer if workload.endswith("inference") else train
    step = library.compile(step) if engine == "compiled" else step
    return lambda: step(x, y).item()


def check(workload):
    """Compare in float64, where a ReLU does not flip on a rounding error."""
    import torch

    from autograd_lite.nn import functional

    x, y = batch(workload, size=2)
    x = x.astype(np.float64) if x.ndim == 4 else x
    ours, (theirs, forward) = our_model(workload).double(), torch_model(workload)
    theirs.double()
    logits, expected = ours(x), forward(torch.tensor(x))
    loss_of(functional, logits, y).backward()
    loss_of(torch.nn.functional, expected, torch.tensor(y)).backward()
    grads = {name.removeprefix("transformer."): p.grad for name, p in theirs.named_parameters()}

    def error(a, b):
        return np.abs(a.numpy() - b.detach().numpy()).max() / b.abs().max().item()

    errors = (
        error(logits, expected),
        np.max([error(p.grad, grads[n]) for n, p in ours.named_parameters()]),
    )
    print(
        f"{workload}: largest relative error {errors[0]:.1e} (logits), {errors[1]:.1e} (gradients)"
    )
    return np.max(errors) < 1e-6


def race(workload, engines, seconds):
    reference = None
    for engine in engines:
        options = ["--workloads", workload, "--cell", engine, "--seconds", str(seconds)]
        command = [sys.executable, "-m", "benchmarks.pretrained", *options]
        output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        result = json.loads(output.splitlines()[-1])
        reference = reference or result["losses"]
        agrees = np.allclose(result["losses"], reference, rtol=1e-2)
        print(
            f"{workload:20}{engine:15}{result['median_ms']:9.1f} ms, first call "
            f"{result['first_call_s']:.1f} s, {result['peak_mb']:.0f} MB"
            + ("" if agrees else f"  DOES NOT COUNT: losses {result['losses']}, not {reference}"),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--cell", choices=ENGINES, help="time one engine in this process")
    args = parser.parse_args()
    if args.check:
        sys.exit(0 if min(map(check, args.workloads)) else "The results differ from PyTorch's.")
    for workload in args.workloads:
        if args.cell:
            print(json.dumps(measure(make_step(workload, args.cell), args.seconds)))
        else:
            race(workload, args.engines, args.seconds)
