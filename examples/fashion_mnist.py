"""Train a convolutional network on Fashion-MNIST, and plot its learning curve."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from digits import load_data, positive
from matplotlib.figure import Figure
from tqdm import tqdm

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn, optim
from autograd_lite.data import DataLoader

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # apt install dataset-fashion-mnist


def block(inputs, outputs, pool):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    shrink = nn.MaxPool2d(2) if pool else nn.Identity()
    return nn.Sequential(convolution, shrink, nn.BatchNorm2d(outputs), nn.ReLU())


def make_model(height, width, channels, classes):
    return nn.Sequential(
        block(channels, 32, pool=True),
        block(32, 64, pool=True),
        block(64, 64, pool=False),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear((height // 4) * (width // 4) * 64, 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def train(model, loader, test, epochs):
    """Returns the loss of each step, and the test accuracy after each epoch."""
    total = epochs * len(loader)
    optimizer = optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05)
    schedule = optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: np.interp(t + 1, [0, 0.15 * total, total + 1], [0, 1, 0])
    )
    predict = ag.compile(model)

    @ag.compile
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        return loss

    losses, accuracies = [], []
    with tqdm(total=total, unit="step") as progress:
        for _ in range(epochs):
            model.train()
            for x, y in loader:
                losses.append(step(x, y).item())
                schedule.step()
                progress.update()
            model.eval()
            with ag.no_grad():
                hits = sum((predict(x).argmax(axis=1) == y).sum().item() for x, y in test)
            accuracies.append(hits / len(test.dataset))
            progress.set_postfix_str(f"test accuracy {accuracies[-1]:.2%}")
    return losses, accuracies


def plot(losses, accuracies, path):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(np.linspace(0, len(accuracies), len(losses)), losses, linewidth=0.5)
    left.set(xlabel="epoch", ylabel="training loss")
    right.plot(range(1, len(accuracies) + 1), 100 * np.array(accuracies), marker="o")
    right.set(xlabel="epoch", ylabel="test accuracy (%)")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="a folder of IDX files")
    parser.add_argument("--data-set", metavar="NAME", help="which one, if the folder has several")
    parser.add_argument("--epochs", type=positive, default=6)
    parser.add_argument("--limit", type=positive, help="use only this many images of each split")
    parser.add_argument("--plot", type=Path, default=Path("out/fashion_mnist.png"))
    args = parser.parse_args()

    began = time.perf_counter()
    ag.manual_seed(0)
    try:
        splits = load_data(args.data, np.random.default_rng(0), args.data_set)
        args.plot.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as problem:
        sys.exit(f"error: {problem}")
    model = make_model(*splits[0][0].shape[1:], classes=int(splits[0][1].max()) + 1)
    training, test = [(x[: args.limit], y[: args.limit]) for x, y in splits]
    loaders = DataLoader(training, 100, shuffle=True), DataLoader(test, 100)
    losses, accuracies = train(model, *loaders, args.epochs)
    plot(losses, accuracies, args.plot)
    print(f"Test accuracy: {accuracies[-1]:.2%} after {time.perf_counter() - began:.0f} s")
    print(f"The learning curve is in {args.plot}")


if __name__ == "__main__":
    main()
