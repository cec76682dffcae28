"""What a class says of its version, and which version is stored."""

from typing import Generic, TypeVar

import pytest

from ctrlpy import Model, Reconciler, Resource, SyncReconciler
from ctrlpy.applyset import wait_until_served
from ctrlpy.cli.offline import describe_offline, offline_config
from ctrlpy.codegen import CodegenError, crd_for, schemaless_crd_for
from ctrlpy.codegen.models import models_for
from ctrlpy.codegen.needed_crds import defined_crds
from ctrlpy.testing import eventually
from ctrlpy.webhook import ConversionWebhook
from tests.widgets import named

T = TypeVar("T")


class Spec(Model):
    color: str = "red"
    tags: list[str] = []


class V1(Resource, group="versions.example.com", version="v1", kind="Nut"):
    spec: Spec = Spec()


class V2(V1, version="v2"):
    pass


def variant(base, **keywords):
    return type(base.__name__, (base,), {"__module__": __name__}, **keywords)


def stored_by(*parts):
    [crd] = defined_crds(describe_offline(parts, offline_config("a", in_cluster=True)))
    return [version["name"] for version in crd["spec"]["versions"] if version["storage"]]


def part(*bases):
    class Nuts(*bases):
        async def convert(self, nut, to):
            return to(spec=nut.spec)

        async def reconcile(self, nut):
            pass

    if issubclass(Nuts, SyncReconciler):
        Nuts.reconcile = lambda self, nut: None
    return Nuts()


class OwnBase(ConversionWebhook[T]):
    pass


@pytest.mark.parametrize("base", [ConversionWebhook, OwnBase, Reconciler, SyncReconciler])
def test_another_class_with_the_other_order_does_not_change_what_is_stored(base):
    first, second = part(base[V1 | V2]), part(Generic[T], base[V2 | V1])
    assert (stored_by(first), stored_by(second)) == (["v1"], ["v2"])


def test_a_version_that_says_so_is_stored_in_any_order():
    stored = variant(V2, storage=True)
    assert stored_by(part(ConversionWebhook[V1 | stored])) == ["v2"]
    assert stored_by(part(Reconciler[V1]), part(ConversionWebhook[V1 | stored])) == ["v2"]


def test_a_new_version_inherits_the_names_but_not_the_state_of_its_base():
    base = variant(V1, singular="hex", storage=True, served=False, deprecated="old")
    same, new = variant(base, short_names=["n"]).definition, variant(base, version="v3").definition
    assert (same.singular, same.storage, same.served, same.deprecated) == (
        "hex",
        True,
        False,
        "old",
    )
    assert (new.singular, new.storage, new.served, new.deprecated) == ("hex", False, True, False)


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ({"storage": True}, {"storage": True}, "V1 and V2 say storage=True"),
        ({"singular": "a"}, {"singular": "b"}, "the same singular="),
        ({"deprecated": "two\nlines"}, {}, "V1: the warning .* one line"),
        ({"selectable_fields": ["spec.colour"]}, {}, "V1: selectable_fields names spec.colour"),
        ({"selectable_fields": ["spec.tags"]}, {}, "not a string, integer or boolean"),
        ({"selectable_fields": ["metadata.name"]}, {}, "outside lists and metadata"),
    ],
)
def test_keywords_that_make_no_crd_are_refused(first, second, problem):
    with pytest.raises(CodegenError, match=problem):
        crd_for(variant(V1, **first), variant(V2, **second))


@pytest.mark.parametrize("keywords", [{"storage": "v1"}, {"selectable_fields": "spec.color"}])
def test_a_keyword_of_the_wrong_type_is_refused(keywords):
    with pytest.raises(TypeError, match=f"{next(iter(keywords))} of V1 must be"):
        variant(V1, **keywords)


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match=r"V1 cannot take crd_label=; .* crd_labels, "):
        variant(V1, crd_label={"a": "b"})


def test_generated_models_keep_what_the_crd_says_of_its_versions():
    old = variant(V1, singular="hex", deprecated='use "v2"')
    crd = crd_for(old, variant(V2, storage=True, selectable_fields=[".spec.color"]))
    names = {"__name__": __name__}
    exec(models_for([crd]), names)
    first, second = names["NutV1"].definition, names["NutV2"].definition
    assert (first.singular, first.storage, first.deprecated) == ("hex", False, 'use "v2"')
    assert (second.storage, second.selectable_fields) == (True, ("spec.color",))


@pytest.mark.parametrize("generate", [crd_for, schemaless_crd_for])
async def test_a_watch_can_use_a_selectable_field(generate, client, operate, namespace):
    keywords = {"singular": "hex", "selectable_fields": ["spec.color"]}
    kind, seen = variant(V1, group=f"{namespace}.example.com", **keywords), set()

    class Blue(Reconciler[kind]):
        def setup(self, builder):
            builder.reconciles(kind, fields="spec.color=blue")

        async def reconcile(self, nut):
            seen.add(nut.name)

    await wait_until_served(client, crd := await client.create(generate(kind)))
    assert crd["spec"]["names"]["singular"] == "hex"
    operator = await operate(Blue(), install_crds=False)
    await client.apply(named(kind, "stays-red", namespace, spec=Spec(color="red")))
    nut = await client.apply(named(kind, "turns-blue", namespace, spec=Spec(color="red")))
    await client.patch(nut, {"spec": {"color": "blue"}})
    await eventually(lambda: seen == {"turns-blue"})
    await operator.stop()
    await client.delete(crd)


@pytest.mark.parametrize("fields", [["spec.color"], ["spec.color", "apiVersion"]])
async def test_versions_that_differ_can_have_the_same_selectable_fields(fields, client):
    class Wider(Spec):
        size: int = 0

    old = variant(V1, group="selectable.example.com", selectable_fields=fields)

    class New(old, version="v2"):
        spec: Wider = Wider()

    crd = await client.create(crd_for(old, New), dry_run=True)
    for version in crd["spec"]["versions"]:
        assert {"jsonPath": ".spec.color"} in version["selectableFields"]
