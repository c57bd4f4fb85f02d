"""Fine-tune an ImageNet ResNet-18, loaded unchanged from Hugging Face, on other images."""

import argparse
import sys
from pathlib import Path

import idx
import numpy as np
from digits import positive
from huggingface_hub import hf_hub_download
from PIL import Image
from tqdm import tqdm

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn, optim
from autograd_lite.data import DataLoader

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(change + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.maxpool(F.relu(self.bn1(self.conv1(x))))
        return self.fc(self.pool(self.layer4(self.layer3(self.layer2(self.layer1(x))))))


def pretrained(weights=None):
    """The model, for (m, 3, height, width) images. `weights` is a local copy of the file."""
    with nn.default_layout("NCHW"):
        model = ResNet18()
    model.load_state_dict(ag.load(weights or hf_hub_download(REPOSITORY, "model.safetensors")))
    return model


class Pictures:
    """A data set of 8-bit images, resized and standardised as the network expects."""

    def __init__(self, images, labels, size):
        if images.dtype != np.uint8:
            raise ValueError(f"expected 8-bit pixels, not {images.dtype}.")
        self.images, self.labels, self.size = images, labels, size

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        picture = Image.fromarray(self.images[i].squeeze()).convert("RGB").resize([self.size] * 2)
        pixels = (np.asarray(picture, np.float32) / 255 - MEAN) / STD
        return pixels.transpose(2, 0, 1), int(self.labels[i])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    debian = Path("/usr/share/datasets/fashion-mnist")
    parser.add_argument("--data", type=Path, default=debian, help="a folder of IDX files")
    parser.add_argument("--data-set", metavar="NAME", help="which one, if the folder has several")
    parser.add_argument("--weights", type=Path, help=f"a local copy of {REPOSITORY}")
    parser.add_argument("--steps", type=positive, default=300)
    parser.add_argument("--batch-size", type=positive, default=32)
    parser.add_argument("--size", type=positive, default=64, help="resize images to this")
    parser.add_argument("--test-images", type=positive, default=2000)
    parser.add_argument("--save", type=Path, default=Path("out/resnet18.safetensors"))
    args = parser.parse_args()

    ag.manual_seed(0)
    try:
        splits = idx.load(args.data.expanduser(), args.data_set)
        if "test" not in splits or len(splits["train"][1]) < args.batch_size:
            raise ValueError(f"{args.data} needs test images and a full batch of training images.")
        training = Pictures(*splits["train"], args.size)
        test = Pictures(*[part[: args.test_images] for part in splits["test"]], args.size)
        model = pretrained(args.weights)
        args.save.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as problem:
        sys.exit(f"error: {problem}")
    model.fc = nn.Linear(512, int(training.labels.max()) + 1)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

    @ag.compile
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    loader = DataLoader(training, args.batch_size, shuffle=True, drop_last=True)
    batches = (batch for _ in range(args.steps) for batch in loader)
    for _ in (progress := tqdm(range(args.steps), unit="step")):
        progress.set_postfix_str(f"loss {step(*next(batches)):.3f}", refresh=False)
        schedule.step()

    predict = ag.compile(model.eval())
    with ag.no_grad():
        hits = sum((predict(x).argmax(axis=1) == y).sum().item() for x, y in DataLoader(test, 50))
    ag.save(model.state_dict(), args.save)
    print(f"Test accuracy: {hits / len(test):.2%} on {len(test):,} images. Saved {args.save}")


if __name__ == "__main__":
    main()
