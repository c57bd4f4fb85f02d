import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from autograd_lite.data import DataLoader, TensorDataset
from autograd_lite.errors import ShapeError, UnsupportedError

NUMBERS = np.arange(9)


def batches(loader):
    return [batch.tolist() for batch in loader]


def test_shuffling_is_seeded_complete_and_new_in_each_pass():
    a, b = (DataLoader(NUMBERS, 4, shuffle=True, seed=1) for _ in range(2))
    first = batches(a)
    assert first == batches(b) != batches(a) and sorted(np.concatenate(first)) == list(NUMBERS)
    assert (len(a), len(batches(DataLoader(NUMBERS, 4, drop_last=True)))) == (3, 2)


@pytest.mark.parametrize("dataset", [NUMBERS, list(range(9))])
def test_shards_split_each_batch(dataset):
    left, right = (batches(DataLoader(dataset, 4, True, shard=(rank, 2))) for rank in (0, 1))
    whole = batches(DataLoader(dataset, 4, True, seed=0))
    assert [a + b for a, b in zip(left, right, strict=True)] == whole and right[-1] == []


def test_mismatched_data_is_refused():
    with pytest.raises(ValueError, match="first axis"):
        DataLoader((NUMBERS, NUMBERS[1:]))
    with pytest.raises(ValueError, match="Pad"):
        batches(DataLoader([np.ones(2), np.ones(3)], 2))


SERIES = pd.Series([10, 20, 30], index=[2, 0, 1])
FRAME = pd.DataFrame({"size": np.float32([0.5, 1.5, 2.5]), "kind": [*"aba"]}, index=[2, 0, 1])
DUMMIES = pd.get_dummies(FRAME)
ROWS = [[0.5, 1, 0], [1.5, 0, 1], [2.5, 1, 0]]


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (SERIES, [10, 20, 30]),
        (SERIES.astype("Int64"), [10, 20, 30]),
        (SERIES.astype("category"), [10, 20, 30]),
        (SERIES.map(lambda x: [x, -x]), [[10, -10], [20, -20], [30, -30]]),
        (pd.DataFrame(np.arange(9).reshape(3, 3)), [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        (DUMMIES, ROWS),
        (DUMMIES.convert_dtypes(), ROWS),
        ([row for _, row in DUMMIES.iterrows()], ROWS),
    ],
)
def test_pandas_gives_rows_by_position(dataset, expected):
    assert batches(DataLoader(dataset, 2)) == [expected[:2], expected[2:]]


def test_pandas_in_a_tuple_a_data_set_and_a_collate_fn():
    for dataset in [(DUMMIES, SERIES), TensorDataset(DUMMIES, SERIES)]:
        ((x, y),) = DataLoader(dataset, 3)
        assert (x.tolist(), x.dtype, y.tolist()) == (ROWS, np.float32, [10, 20, 30])
    assert list(DataLoader(FRAME["kind"], 3, collate_fn="".join)) == ["aba"]


def test_a_column_of_text_is_named():
    with pytest.raises(UnsupportedError, match=r"\['kind'\] are not all numbers"):
        DataLoader(FRAME)


def test_a_dict_of_columns_gives_dicts():
    columns = {**dict(FRAME), "more": {"y": SERIES, "name": np.array([*"xyz"])}, "x": np.eye(3)}
    (batch,) = DataLoader(columns, 3, shuffle=True, seed=3)
    order = batch["x"].argmax(axis=1).numpy()
    assert sorted(order) == [0, 1, 2] != order.tolist()
    assert_array_equal(batch["size"], FRAME["size"].iloc[order])
    assert_array_equal(batch["more"]["y"], SERIES.iloc[order])
    assert batch["kind"] == FRAME["kind"].iloc[order].tolist()
    assert batch["more"]["name"] == ["xyz"[i] for i in order]
    _, empty = DataLoader(columns, 2, shard=(1, 2))
    assert empty["x"].shape == (0, 3) and empty["kind"] == []
    assert next(iter(DataLoader(columns, collate_fn=list)))[0]["more"] == {"y": 10, "name": "x"}


def test_a_dict_with_integer_keys_holds_samples():
    assert batches(DataLoader({1: [3, 4], 0: [1, 2]}, 2)) == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("other", [np.ones(2), 1.0, np.array(1.0), "abc"])
def test_a_dict_needs_equal_lengths(other):
    with pytest.raises(ShapeError, match="one row per example"):
        DataLoader({"x": np.ones(3), "y": other})


@pytest.mark.parametrize(
    "boxes",
    [[[0, 1, 2], [0, 3, 4]], [(0, 1, 2), (0, 3, 4)], [[[1.5]], [[np.float32(2)]]], [[], []]],
)
def test_nested_lists_have_the_batch_axis_first(boxes):
    (alone,), (named,) = DataLoader([boxes] * 3, 3), DataLoader([{"boxes": boxes}] * 3, 3)
    assert alone.tolist() == named["boxes"].tolist() == np.array([boxes] * 3).tolist()


@pytest.mark.parametrize("sample", [[[1, 2], 3], [np.array([1, 2]), 3], ([1, 2], 3)])
def test_a_list_that_is_no_table_holds_fields(sample):
    ((x, y),) = DataLoader([sample] * 3, 3)
    assert x.tolist() == [[1, 2]] * 3 and y.tolist() == [3] * 3


@pytest.mark.parametrize("other", [[[1, 2]], [[1, 2], [3]], []])
def test_nested_lists_of_several_shapes_are_refused(other):
    with pytest.raises(ShapeError, match="Pad"):
        list(DataLoader([[[1, 2], [3, 4]], other], 2))
