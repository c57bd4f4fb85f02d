"""A write to a state_dict's tensor could not reach its owner, so it raises."""

import operator

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.errors import UnsupportedError

WRITES = [
    lambda v: v.assign(7.0),
    lambda v: operator.imul(v, 0.5),
    lambda v: operator.setitem(v, 0, 7.0),
    lambda v: operator.setitem(v.data, 0, 7.0),
    lambda v: operator.setitem(v[:1], ..., 7.0),
    lambda v: np.multiply(v, 0.5, out=v),
    ag.nn.init.zeros_,
    ag.compile(lambda v: v.assign(v * 0.5)),
]


def trained():
    model = ag.nn.Linear(2, 3)
    optimizer = ag.optim.Adam(model.parameters())
    model(np.ones((1, 2))).sum().backward()
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize("write", WRITES)
def test_a_write_raises(write):
    model, optimizer = trained()
    for value in (model.state_dict()["bias"], optimizer.state_dict()["state"][1]["exp_avg"]):
        before = value.tolist()
        with pytest.raises(UnsupportedError, match="load_state_dict"):
            write(value)
        assert value.tolist() == before


def test_the_advice_works_and_what_is_loaded_can_be_trained():
    model, optimizer = trained()
    state = model.state_dict()
    state["bias"] = state["bias"] * 0 + 7
    model.load_state_dict(state)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert model.bias.tolist() == pytest.approx([6.999] * 3)
