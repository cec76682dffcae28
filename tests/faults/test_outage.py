"""A running operator whose API server goes away, and may come back with an older history."""

import pytest

from ctrlpy import Timers
from ctrlpy.manager.manager import runtime_of
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import eventually
from tests.faults.mirror import converged, edit, gadget, lists, watches
from tests.faults.processes import probe, ready, unready
from tests.widgets import Gadget


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as own:
        yield own


async def test_an_outage_that_starts_in_mid_pass_loses_no_update(
    sandbox, client, namespace, start, mirror, tmp_path
):
    operator = await start(kubeconfig=sandbox.kubeconfig)
    gate = tmp_path / "gate"
    obj = await client.create(gadget("a", namespace, gate=gate))
    await eventually(lambda: mirror.at_gate)
    sandbox.stop_api_server()
    try:
        gate.touch()
        controller = runtime_of(operator.manager).controllers[0]
        await eventually(lambda: controller.queue.failures(obj.key))
        # As many failures as an outage of minutes leaves behind, and then one more.
        for _ in range(30):
            controller.queue.retry(obj.key, max_delay=0.01)
        count = controller.queue.failures(obj.key)
        await eventually(lambda: controller.queue.failures(obj.key) > count)
        await eventually(lambda: unready(operator, "informer-sync"))
        assert await probe(operator, "/healthz") == (200, "ok")
    finally:
        sandbox.start_api_server()
    await eventually(lambda: converged(client, namespace))
    await eventually(lambda: ready(operator))


async def test_a_restore_from_backup_is_noticed_even_if_no_request_failed_twice(
    sandbox, client, namespace, proxy, start, mirror
):
    await start(timers=Timers(connect=120, silence=120, watch=120, retry=0.01))
    obj = await client.create(gadget("a", namespace, size=0))
    await eventually(lambda: converged(client, namespace))
    backup = sandbox.backup()
    await client.create(gadget("lost", namespace))
    for number in range(60):
        await edit(client, obj, k=str(number))
    await eventually(lambda: converged(client, namespace))
    # The operator's last writes never echo, so only its memory of them shows them.
    unechoed = proxy.hold_events(path="/configmaps")
    await edit(client, obj, k="last")
    await eventually(lambda: converged(client, namespace))
    watched = len(watches(proxy, "configmaps"))
    with proxy.hang():
        proxy.reset()
        unechoed.heal()
        sandbox.restore(backup)
        await eventually(lambda: client.list(Gadget, namespace=namespace))
        await edit(client, obj, k="last")
        # The children's kind learns of the restore first, while the lost Gadget is still cached.
        late = proxy.hold_responses(path="/gadgets?limit=500")
        listed = len(lists(proxy, "configmaps"))
    await eventually(lambda: len(lists(proxy, "configmaps")) > listed)
    await eventually(lambda: len(watches(proxy, "configmaps")) > watched + 1)
    late.heal()
    await eventually(lambda: "lost" in mirror.gone)
    await eventually(lambda: converged(client, namespace), timeout=15)
