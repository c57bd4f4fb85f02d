"""Optimizers and learning-rate schedules, with PyTorch's names."""

from autograd_lite.optim import lr_scheduler
from autograd_lite.optim.algorithms import SGD, Adam, AdamW, RMSprop
from autograd_lite.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
