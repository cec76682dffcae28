import pytest

from ctrlpy.controller.sources.batches import growing_batches


@pytest.mark.parametrize(
    ("count", "sizes"), [(0, []), (10, [10]), (11, [10, 1]), (175, [10, 20, 40, 50, 50, 5])]
)
def test_batches_grow_to_the_limit_and_hold_every_item_in_order(count, sizes):
    batches = list(growing_batches(range(count), largest=50))
    assert list(map(len, batches)) == sizes
    assert [item for batch in batches for item in batch] == list(range(count))
