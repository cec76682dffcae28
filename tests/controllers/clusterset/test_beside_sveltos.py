"""Sveltos always runs its own set controllers, so the plugin is a second writer of each status."""

import random

import pytest

from tests.controllers.clusterset import sveltos
from tests.controllers.clusterset.world import PROD

VERSION = "v1beta1"
SPELLINGS = (
    {"apiVersion": f"{sveltos.GROUP}/v1beta1"},
    {"apiVersion": f"{sveltos.GROUP}/v1beta1", "uid": "1"},
    {"apiVersion": f"{sveltos.GROUP}/v1alpha1"},
    {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster"},
)


@pytest.fixture(scope="module")
def flavour():
    return "generated"


async def test_both_come_to_rest_and_no_write_of_sveltos_is_answered(world, sandbox):
    chance, client = random.Random(1), world.client
    elsewhere = sandbox.create_namespace()
    homes = [world.namespace, elsewhere]
    clusters = [await world.cluster(name) for name in "abcd"]
    clusters += [await world.cluster(name, namespace=elsewhere) for name in "ab"]

    def any_spec():
        refs = [
            world.ref(
                chance.choice("aabbcd"), namespace=chance.choice(homes), **chance.choice(SPELLINGS)
            )
            for _ in range(chance.randrange(4))
        ]
        return {"refs": refs, "limit": chance.randrange(5)}

    sets = [
        await world.set(kind, selector=chance.choice([None, None, {}]), **any_spec())
        for kind in ("ClusterSet", "Set") * 12
    ]

    async def disturb():
        for cluster in chance.sample(clusters, 3):
            labels = chance.choice([PROD, PROD, {"env": "test"}])
            await client.patch(cluster, {"metadata": {"labels": labels}})
            connection = chance.choice(["Healthy", "Healthy", "Down"])
            await world.report(cluster, ready=chance.random() < 0.7, connectionStatus=connection)
        for set_ in chance.sample(sets, 12):
            refs, limit = any_spec().values()
            await client.patch(set_, {"spec": {"clusterRefs": refs, "maxReplicas": limit}})

    async def play(shuffle):
        """One pass of Sveltos over every set. Returns whether it wrote."""
        found = await client.list(world.kind("SveltosCluster"))
        fleet, wrote = [each.to_dict() for each in found], False
        for kind in ("ClusterSet", "Set"):
            for set_ in await client.list(world.kind(kind)):
                status = sveltos.next_status(set_.to_dict(), fleet, shuffle)
                if any(set_.get("status", {}).get(key) != status[key] for key in status):
                    await world.report(set_, **status)
                    wrote = True
        return wrote

    def our_writes():
        sent = [each for each in sandbox.requests() if "serviceaccount" in each.user]
        return sum(each.is_write and each.resource != "events" for each in sent)

    operator = await world.start(namespaces=homes)
    for sveltos_is_first in (False, True, False, True):
        if sveltos_is_first:
            await operator.stop()
        await disturb()
        if not sveltos_is_first:
            await operator.settle()
        before = our_writes()
        assert before
        assert await play(chance.shuffle)
        if not sveltos_is_first:
            await operator.settle()
        # From here on it keeps to one order, which is not ours.
        await play(list.reverse)
        if sveltos_is_first:
            operator = await world.start(namespaces=homes)
        await operator.settle()
        assert our_writes() == before
        assert not await play(list.reverse)
