import pytest

from controllers.clusterset.selection import may_stay, select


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


@pytest.mark.parametrize(
    ("picks", "limit", "stay"),
    [
        ("ba", 2, True),
        ("aa", 2, True),
        ("baa", 5, True),
        ("", -1, True),
        ("aa", 3, False),
        ("ab", 1, False),
        ("x", 1, False),
    ],
)
def test_picks_stay_if_they_fill_the_places_or_use_every_candidate(picks, limit, stay):
    assert may_stay("ab", picks, limit) is stay
