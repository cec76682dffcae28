from typing import TypeVar

import pytest

from ctrlpy import (
    Config,
    Manager,
    Reconciler,
    SetupError,
)
from ctrlpy.api.core_v1 import ConfigMap, Event, Secret
from ctrlpy.cli.offline import offline_config
from ctrlpy.manager.manager import runtime_of
from tests.controller.scripted import Scripted, nothing, with_members
from tests.widgets import Gadget

T = TypeVar("T")


def test_a_chosen_name_survives_a_mixin():
    class Mixin:
        pass

    class Naming:
        name = "mixed-in"

    class Base(Reconciler[Gadget]):
        name = "chosen"

    class Child(Mixin, Base):
        pass

    class Other(Naming, Reconciler[Gadget]):
        pass

    assert (Child.name, Other.name) == ("chosen", "mixed-in")


def test_a_finalizer_without_finalize_is_refused():
    with pytest.raises(SetupError, match="needs an `async def finalize"):
        Manager(with_members({"finalizer": "a.io/b", "finalise": nothing}), config=offline_config())


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (lambda builder: builder.needs(Secret, ["get"]), "one by one"),
        (lambda builder: builder.owns(Secret | ConfigMap), "a list of the versions"),
        (lambda builder: builder.watches(Secret), "to_requests"),
        (lambda builder: builder.adds_finalizer(where=lambda: True), r"must take \(obj\)"),
        (lambda builder: builder.adds_finalizer(where=True), "must be a function"),
        (lambda builder: builder.mark_failures(True), 'such as "Ready"'),
        (
            lambda builder: (builder.reconciles(ConfigMap), builder.mark_failures()),
            "calls mark_failures, but ConfigMap has no status.conditions",
        ),
        (lambda _: ConfigMap(name="a"), r"metadata=ObjectMeta\(name="),
    ],
)
def test_a_wrong_argument_is_answered_with_the_right_one(setup, message):
    with pytest.raises(TypeError, match=message):
        Manager(Scripted(setup=setup), config=offline_config())


class Generic(Reconciler[T]):
    async def reconcile(self, obj):
        pass


class DNSRecordReconciler(Generic[ConfigMap]):
    pass


class Blocking(Reconciler[ConfigMap]):
    def reconcile(self, obj):
        pass


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: [Blocking()], "reconcile must be declared with `async def`"),
        (lambda: [Generic()], "names no kind"),
        (lambda: [Scripted], r"write Scripted\(\)"),
        (lambda: [Scripted(), Scripted()], "two reconcilers are named 'scripted'"),
        (lambda: [Scripted(finalizer="mine")], "needs a domain"),
        (lambda: [Scripted(owned_conditions=True)], "takes a list of condition types"),
        (lambda: [Scripted(setup=lambda b: b.index(ConfigMap, list))], "without watching it"),
        (lambda: [Scripted(setup=lambda b: b.owns([ConfigMap, Event]))], "expected one kind"),
    ],
)
async def test_a_mistake_in_the_set_up_is_named(parts, message, sandbox):
    config = Config.load(kubeconfig=sandbox.kubeconfig)
    assert (
        runtime_of(Manager(DNSRecordReconciler(), config=config)).controllers[0].name
        == "dns-record"
    )
    with pytest.raises(TypeError, match=message):
        Manager(*parts(), config=config)
