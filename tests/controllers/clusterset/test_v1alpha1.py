from ctrlpy.api.core_v1 import Event
from ctrlpy.testing import eventually

VERSION = "v1alpha1"


async def test_sets_match_pick_and_fail_over_under_the_older_version(world):
    a, _ = await world.cluster("a"), await world.cluster("b")
    await world.cluster("u", ready=False)
    await world.cluster("n", labels={})
    await world.start()
    sets = [await world.set(), await world.set("Set", selector="env in (prod, test), !retired")]
    for set_ in sets:
        status = await world.shows(set_, "ab", "a")
        assert status["selectedClusterRefs"][0]["apiVersion"] == "lib.projectsveltos.io/v1alpha1"
    await world.report(a, ready=False)
    for set_ in sets:
        await world.shows(set_, "b", "b")


async def test_a_blank_selector_matches_nothing_and_a_broken_one_warns(world):
    await world.cluster("a")
    await world.cluster("b")
    set_ = await world.set("Set", selector="  ", refs=[world.ref("b")])
    await world.start()
    await world.shows(set_, "b", "b")
    await world.client.patch(set_, {"spec": {"clusterSelector": "env in prod"}})
    await eventually(lambda: world.client.list(Event, namespace=world.namespace))
    await world.shows(set_, "b", "b")
