import sqlite3
from contextlib import closing

from ctrlpy import conditions
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.testing import eventually, eventually_gone
from examples.port_ledger import LedgerOptions, PortClaim, PortClaimReconciler
from tests.widgets import named


async def test_claims_wait_for_a_locked_ledger_and_share_out_its_ports(
    operate, client, namespace, tmp_path
):
    options = LedgerOptions(ledger=tmp_path / "ports.db", first_port=1, last_port=2)
    await operate(PortClaimReconciler(), options=options, least_privilege=True)

    async def port_of(name):
        return (await client.get(ConfigMap, f"{name}-port", namespace)).data["port"]

    async def claim(name):
        return await client.get(PortClaim, name, namespace)

    async def both_have_begun():
        return all([(await claim(name)).metadata.finalizers for name in "ab"])

    with closing(sqlite3.connect(options.ledger)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        for name in "ab":
            await client.create(named(PortClaim, name, namespace))
        # This test shares the operator's event loop, which a waiting pass must not block.
        await eventually(both_have_begun)
        assert not await client.find(ConfigMap, "a-port", namespace)
    a, b = await eventually(lambda: port_of("a")), await eventually(lambda: port_of("b"))
    assert {a, b} == {"1", "2"}

    async def refusal():
        return conditions.get(await claim("c"), "Ready")

    await client.create(named(PortClaim, "c", namespace))
    assert (await eventually(refusal)).message == "every port is taken"
    first = await claim("a")
    await client.delete(first)
    await eventually_gone(client, first)
    assert await eventually(lambda: port_of("c")) == a
