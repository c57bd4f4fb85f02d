"""`DataLoader`: batches of a data set, in order or shuffled."""

from autograd_lite.data.collate import default_collate
from autograd_lite.data.datasets import Dataset, TensorDataset
from autograd_lite.data.loader import DataLoader

__all__ = ["DataLoader", "Dataset", "TensorDataset", "default_collate"]
