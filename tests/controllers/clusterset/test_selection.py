import pytest

from controllers.clusterset.selection import select


@pytest.mark.parametrize(
    ("candidates", "previous", "limit", "picks"),
    [
        ("abc", "", 2, "ab"),
        ("abc", "c", 1, "c"),
        ("abc", "cb", 3, "cba"),
        ("abc", "cba", 2, "cb"),
        ("ab", "xb", 2, "ba"),
        ("ab", "bb", 2, "ba"),
        ("a", "a", 5, "a"),
        ("abc", "ab", 0, ""),
        ("abc", "ab", -1, ""),
    ],
)
def test_picks_are_sticky_and_filled_in_order(candidates, previous, limit, picks):
    assert select(candidates, previous, limit) == list(picks)
