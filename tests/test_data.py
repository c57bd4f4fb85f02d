import numpy as np
import pytest

from autograd_lite.data import DataLoader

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
