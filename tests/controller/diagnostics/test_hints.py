import pytest

from tests.controller.scripted import nothing, with_members


@pytest.mark.parametrize(
    ("members", "hint"),
    [
        ({"finalizers": ["a.io/b"]}, "did you mean `finalizer`"),
        ({"resync_period": 60}, "did you mean `resync`"),
        ({"set_up": lambda *_: None}, "did you mean `setup`"),
        ({"finalize": nothing}, "no `finalizer` is named"),
        ({"finalize": nothing, "finalizer": None}, None),
        ({"resync_period": 60, "resync": 60}, None),
    ],
)
async def test_a_member_that_would_have_no_effect_is_warned_of(members, hint, operate, caplog):
    await (await operate(with_members(members))).settle(quiet=0.05)
    warnings = [r.msg["hint"] for r in caplog.records if "looks like a mistake" in r.getMessage()]
    assert [hint in each for each in warnings] == ([True] if hint else [])
