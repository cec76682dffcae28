"""The extension contract, shown on Infrastructures."""

from pydantic import TypeAdapter

from controllers.providerlocal import ProviderLocalOptions
from controllers.providerlocal.contract import Waiting
from controllers.providerlocal.networkpolicies import (
    InfrastructureReconciler,
)
from controllers.providerlocal.operations import ANNOTATION
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import (
    annotate,
    create_shoot,
    gone,
    perform,
    reaches,
    set_cluster,
)
from tests.controllers.providerlocal.parts.objects import (
    DEFAULTS,
    fresh,
    infrastructure,
)


def writes(sandbox, shoot):
    return [each for each in sandbox.requests() if each.is_write and each.namespace == shoot]


async def test_a_failed_shoot_suppresses_everything_until_it_recovers(client, run, shoot):
    operator = await run(InfrastructureReconciler(DEFAULTS))
    old = await reaches(client, await infrastructure(client, shoot, "old"), "Create")
    await set_cluster(client, shoot, shoot={"status": {"lastOperation": {"state": "Failed"}}})
    await operator.settle(quiet=0.05)
    new = await infrastructure(client, shoot, "new")
    await client.delete(old)
    await operator.settle(quiet=0.05)
    assert await fresh(client, new) == new
    assert (await fresh(client, old)).status == old.status

    await set_cluster(client, shoot)
    await reaches(client, new, "Create")
    await gone(client, old)


async def test_an_object_waits_for_its_cluster_and_for_its_state(client, run):
    shoot = await create_shoot(client, cluster=False)
    early = await infrastructure(client, shoot, "early")
    held = {"annotations": {ANNOTATION: "wait-for-state"}}
    stateless = await infrastructure(client, shoot, "stateless", metadata=held)
    operator = await run(InfrastructureReconciler(DEFAULTS), namespaces=[shoot])
    await operator.settle(quiet=0.05)
    assert await fresh(client, early) == early

    await set_cluster(client, shoot)
    await reaches(client, early, "Create")
    await operator.settle(quiet=0.05)
    assert await fresh(client, stateless) == stateless
    await perform(client, stateless, "restore")


async def test_ignoring_the_annotation_follows_the_spec_and_still_migrates(client, run, shoot):
    await run(InfrastructureReconciler(ProviderLocalOptions(ignore_operation_annotation=True)))
    local = await reaches(client, await infrastructure(client, shoot), "Create")
    await client.patch(local, {"spec": {"region": "elsewhere"}})
    assert (await reaches(client, local, "Reconcile")).status.observed_generation == 2
    await perform(client, local, "migrate")


class Scripted(InfrastructureReconciler):
    """Its reconcile step is whatever the test puts in `step`."""

    def __init__(self, step):
        super().__init__(DEFAULTS)
        self.step, self.calls = step, 0

    async def on_reconcile(self, obj, cluster):
        self.calls += 1
        await self.step()

    async def called_again(self):
        wanted = self.calls + 3
        await eventually(lambda: self.calls >= wanted)


def raising(error):
    async def step():
        if error:
            raise error

    return step


async def test_waits_and_retries_write_nothing_and_outlive_a_restart(sandbox, client, run, shoot):
    scripted = Scripted(raising(None))
    operator = await run(scripted)
    local = await reaches(client, await infrastructure(client, shoot), "Create")
    for error, state, description in [
        (Waiting("the tide", poll=0.01), "Processing", "Waiting for the tide"),
        (OSError("no disk"), "Error", "Reconcile failed: no disk"),
    ]:
        scripted.step = raising(error)
        await annotate(client, local, "reconcile")
        await scripted.called_again()
        now = await reaches(client, local, "Reconcile", state)
        assert now.status.last_operation.description == description
        assert ANNOTATION not in now.metadata.annotations
        before = len(writes(sandbox, shoot))
        await scripted.called_again()
        assert len(writes(sandbox, shoot)) == before
    assert now.status.last_error.description == description
    assert now.status.last_operation.progress == 50

    await operator.stop()
    await run(Scripted(raising(None)))
    assert (await reaches(client, local, "Reconcile")).status.last_error is None


async def test_a_wait_that_outlasts_its_patience_is_an_error_and_goes_on(client, run, shoot):
    scripted = Scripted(raising(Waiting("the tide", poll=0.01, patience=0)))
    await run(scripted)
    local = await reaches(client, await infrastructure(client, shoot), "Create", "Error")
    await scripted.called_again()
    assert (await fresh(client, local)).status == local.status
    assert "still waiting for the tide" in local.status.last_error.description
    scripted.step = raising(None)
    await reaches(client, local, "Create")


async def test_an_error_does_not_quote_the_input_of_a_validation(client, run, shoot):
    async def step():
        TypeAdapter(int).validate_python("hunter2")

    await run(Scripted(step))
    local = await reaches(client, await infrastructure(client, shoot), "Create", "Error")
    assert "valid integer" in local.status.last_error.description
    assert "hunter2" not in str(local.to_dict())


async def test_a_request_made_during_an_operation_is_not_lost(client, run, shoot):
    local = await infrastructure(client, shoot, metadata={"annotations": {ANNOTATION: "restore"}})
    await run(Scripted(lambda: annotate(client, local, "migrate")))
    assert not (await reaches(client, local, "Migrate")).metadata.finalizers
