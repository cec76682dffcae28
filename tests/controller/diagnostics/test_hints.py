import pytest

from ctrlpy.api.core_v1 import ConfigMap, Secret
from tests.controller.scripted import Scripted, nothing, with_members
from tests.widgets import Gadget, install, named


@pytest.mark.parametrize(
    ("members", "hint"),
    [
        ({"finalizers": ["a.io/b"]}, "did you mean `finalizer`"),
        ({"former_finalizer": "a.io/b"}, "did you mean `former_finalizers`"),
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


async def test_a_child_that_is_not_watched_draws_one_warning(client, namespace, operate, caplog):
    async def act(self, gadget):
        for kind in (ConfigMap, Secret):
            await self.client.apply(named(kind, gadget.name), owner=gadget)

    await install(client, Gadget)
    for name in "ab":
        await client.create(named(Gadget, name, namespace))
    await (await operate(Scripted(act, lambda builder: builder.owns(Secret)))).settle()
    assert caplog.text.count("add builder.owns(") == caplog.text.count("owns(ConfigMap)") == 1
