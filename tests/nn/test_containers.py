"""Which attributes of a `Sequential` or a `ModuleDict` are its layers."""

import copy
import pickle

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import nn

X = np.array([-1.0, 2.0])


class Network(nn.Sequential):
    def __init__(self):
        self.layer_type = nn.Linear
        super().__init__(np.negative)
        self.loss_fn = np.sum
        self.last = nn.ReLU()


@pytest.mark.parametrize(
    "remake", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), ag.compile]
)
def test_a_function_attribute_does_not_run(remake):
    assert remake(Network())(X).tolist() == [1, 0]


def test_it_stays_out_of_the_layers_as_they_change():
    model = Network()
    model.loss_fn = np.mean
    model.insert(0, np.square).append(np.exp)
    del model[2]
    assert list(model) == list(model[:]) == [np.square, np.negative, np.exp]
    assert model.loss_fn is np.mean


def test_a_function_runs_if_it_is_added_or_replaces_a_layer():
    model = Network()
    model.last = np.abs
    assert model(X).tolist() == [1, 2]
    model.add_module("loss_fn", np.sum)
    assert list(model) == [np.negative, np.sum, np.abs]


def test_a_compiled_module_is_a_layer_and_a_replaced_forward_is_not():
    model = nn.Sequential(np.negative)
    model.last = ag.compile(nn.ReLU())
    model.forward = ag.compile(model.forward)
    assert len(model) == 2 and model(X).tolist() == [1, 0]


def test_a_function_attribute_is_no_key():
    layers = nn.ModuleDict({"square": np.square})
    layers.loss_fn = np.sum
    assert list(layers) == ["square"] and "loss_fn" not in layers
    with pytest.raises(KeyError):
        del layers["loss_fn"]
