"""What an apply takes from other field managers, and what it leaves them."""

import pytest

from ctrlpy import Invalid, Model, Reconciler, Resource, Rule
from ctrlpy.api.apps_v1 import Deployment, StatefulSet, StatefulSetSpec
from ctrlpy.api.core_v1 import ConfigMap, Secret, Service
from ctrlpy.applyset import ApplySet
from tests.widgets import install, named

POD = "/spec/template/spec"
APP = f"{POD}/containers/0"
HTTP = {"name": "http", "port": 80}


def service(namespace, *ports, **spec):
    metadata = {"name": "s", "namespace": namespace}
    return Service.from_dict({"metadata": metadata, "spec": {"ports": list(ports), **spec}})


def deployment(namespace, *sidecars, replicas=None, **container):
    container = {
        "name": "app",
        "image": "app:1",
        "env": [{"name": "A", "value": "1"}],
        "ports": [{"name": "http", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
        **container,
    }
    pod = {"containers": [container, *sidecars], "volumes": [{"name": "v", "emptyDir": {}}]}
    spec = {
        "selector": {"matchLabels": {"app": "a"}},
        "strategy": {"type": "Recreate"},
        "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod},
    } | ({"replicas": replicas} if replicas else {})
    return Deployment.from_dict({"metadata": {"name": "d", "namespace": namespace}, "spec": spec})


def put(path, value):
    return {"op": "add", "path": path, "value": value}


def swap(path, value):
    return {"op": "replace", "path": path, "value": value}


async def edit(client, obj, *operations, by="kubectl-edit"):
    return await client.with_field_manager(by).patch(obj, operations, strategy="json")


async def stored(client, obj):
    return await client.get(type(obj), *obj.key)


async def test_an_edited_port_is_put_back_and_an_added_one_stays(recorder, client, namespace):
    wanted = service(namespace, HTTP)
    first = await client.apply(wanted)
    await edit(client, first, put("/spec/ports/-", {"name": "mesh", "port": 15}), by="mesh")
    edited = await edit(client, first, put("/spec/ports/0/port", 81))
    forecast = await client.apply(wanted, dry_run=True)
    assert await stored(client, first) == edited
    for result in (forecast, await client.apply(wanted)):
        assert {port.name: port.port for port in result.spec.ports} == {"http": 80, "mesh": 15}
        assert result.spec.cluster_ip == first.spec.cluster_ip
    recorder.mark()
    await client.apply(wanted)
    assert recorder.writes(namespace=namespace) == []


async def test_an_edited_port_without_a_name_is_put_back(client, namespace):
    first = await client.apply(service(namespace, {"port": 80}))
    await edit(client, first, put("/spec/ports/0/port", 81))
    assert (await client.apply(service(namespace, {"port": 80}))).spec == first.spec


FROM_FIELD = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


@pytest.mark.parametrize(
    "drift",
    [
        swap(f"{APP}/ports/0/containerPort", 81),
        swap(f"{APP}/readinessProbe", {"exec": {"command": ["true"]}}),
        swap(f"{APP}/env/0", FROM_FIELD),
        swap(f"{POD}/volumes/0", {"name": "v", "configMap": {"name": "c"}}),
        swap("/spec/strategy/type", "RollingUpdate"),
    ],
    ids=lambda drift: drift["path"].removeprefix(POD),
)
async def test_an_edit_that_clashes_is_undone_and_nothing_else(drift, client, namespace):
    first = await client.apply(deployment(namespace))
    limits = put(f"{APP}/resources", {"limits": {"cpu": "2"}})
    tuned = await edit(client, first, limits, put("/spec/replicas", 5))
    await edit(client, first, drift)
    assert (await client.apply(deployment(namespace), dry_run=True)).spec == tuned.spec
    assert (await client.apply(deployment(namespace))).spec == tuned.spec


async def test_an_apply_that_is_faulty_itself_takes_nothing(client, namespace):
    first = await client.apply(service(namespace, HTTP))
    edited = await edit(client, first, put("/spec/ports/0/port", 81))
    for applier, adopt in ((client, False), (client.with_field_manager("heir"), True)):
        with pytest.raises(Invalid, match="sessionAffinity"):
            await applier.apply(service(namespace, HTTP, sessionAffinity="Odd"), adopt=adopt)
    assert await stored(client, first) == edited


async def test_a_clash_with_another_applier_or_on_a_strangers_object_is_an_error(client, namespace):
    await client.apply(service(namespace, {"name": "other", "port": 1}))
    theirs = await client.with_field_manager("mesh").apply(service(namespace, HTTP))
    with pytest.raises(Invalid, match="Duplicate"):
        await client.apply(service(namespace, HTTP | {"port": 81}))
    assert await stored(client, theirs) == theirs
    await client.delete(theirs)
    await client.with_field_manager("stranger").create(service(namespace, HTTP))
    with pytest.raises(Invalid, match="Duplicate"):
        await client.apply(service(namespace, HTTP | {"port": 81}))


@pytest.mark.parametrize("verb", ["create", "apply"])
async def test_adopting_drops_the_predecessors_fields_and_spares_the_helpers(
    verb, recorder, client, namespace
):
    owner = await client.create(named(ConfigMap, "owner", namespace))
    old = deployment(namespace, {"name": "old", "image": "old"}, replicas=3, args=["--old"])
    old.metadata.labels["team"] = "a"
    old = await getattr(client.with_field_manager("helm"), verb)(old)
    await edit(client, old, put(f"{POD}/containers/-", {"name": "mesh", "image": "m"}), by="mesh")
    tuned = [{"name": "app", "resources": {"limits": {"cpu": "2"}}}]
    tuning = {"metadata": old.key._asdict(), "spec": {"template": {"spec": {"containers": tuned}}}}
    before = await client.with_field_manager("tuner").apply(Deployment.from_dict(tuning))

    wanted = deployment(namespace, image="app:2")
    forecast = await client.apply(wanted, owner=owner, adopt=True, dry_run=True)
    assert await stored(client, old) == before
    adopted = await client.apply(wanted, owner=owner, adopt=True)
    assert forecast.spec == adopted.spec
    app, mesh = adopted.spec.template.spec.containers
    assert (app.image, app.args, app.resources.limits) == ("app:2", [], {"cpu": "2"})
    assert (mesh.name, adopted.spec.replicas, adopted.metadata.labels) == ("mesh", 3, {"team": "a"})
    recorder.mark()
    await client.apply(wanted, owner=owner, adopt=True)
    assert recorder.writes(namespace=namespace) == []


async def test_only_the_first_apply_adopts(client, namespace):
    def config(**data):
        return named(ConfigMap, "c", namespace, data=data)

    first = await client.with_field_manager("helm").create(config(a="0", old="0"))
    assert (await client.apply(config(a="1"), adopt=True)).data == {"a": "1"}
    await edit(client, first, put("/data/a", "2"), put("/data/theirs", "2"))
    assert (await client.apply(config(a="1"), adopt=True)).data == {"a": "1", "theirs": "2"}


async def test_adopting_also_undoes_an_edit_that_clashes(client, namespace):
    old = service(namespace, HTTP, type="ClusterIP", selector={"old": "pods"})
    old = await client.with_field_manager("helm").create(old)
    await edit(client, old, put("/spec/ports/0/port", 81))
    adopted = await client.apply(service(namespace, HTTP, type="ClusterIP"), adopt=True)
    assert ([port.port for port in adopted.spec.ports], adopted.spec.selector) == ([80], {})


async def test_adopting_a_secret_loses_none_of_its_keys(client, namespace):
    await client.create(named(Secret, "s", namespace, data={"a": b"0", "recovery": b"key"}))
    adopted = await client.apply(named(Secret, "s", namespace, data={"a": b"1"}), adopt=True)
    assert adopted.data == {"a": b"1", "recovery": b"key"}


async def test_adopting_keeps_what_the_server_would_not_let_go(client, namespace, caplog):
    def stateful_set(image, **immutable):
        pods = deployment(namespace, image=image).spec
        spec = StatefulSetSpec(selector=pods.selector, template=pods.template, **immutable)
        return named(StatefulSet, "s", namespace, spec=spec)

    old = stateful_set("app:1", pod_management_policy="Parallel")
    await client.with_field_manager("helm").create(old)
    adopted = await client.apply(stateful_set("app:2"), adopt=True)
    assert adopted.spec.pod_management_policy == "Parallel"
    assert adopted.spec.template.spec.containers[0].image == "app:2"
    assert "adopting leaves the former fields in place" in caplog.text


async def test_a_dry_run_plans_the_takeover_and_stores_none_of_it(client, namespace, operate):
    class Heir(Reconciler[ConfigMap]):
        async def reconcile(self, config):
            wanted = service(namespace, HTTP, type="ClusterIP")
            self.result = await self.client.apply(wanted, owner=config, adopt=True)

    await client.create(named(ConfigMap, "owner", namespace))
    old = await client.create(service(namespace, HTTP, selector={"old": "pods"}))
    edited = await edit(client, old, put("/spec/ports/0/port", 81))
    operator = await operate(heir := Heir(), dry_run=True)
    await operator.settle(quiet=0.05)
    assert ([port.port for port in heir.result.spec.ports], heir.result.spec.selector) == ([80], {})
    assert [(each.action, each.kind) for each in operator.manager.plan()] == [("change", "Service")]
    assert await stored(client, old) == edited


async def test_adopting_a_placeholder_keeps_what_has_filled_it(client, namespace):
    placeholder = named(ConfigMap, "ca", namespace, labels={"app": "a"})
    filled = named(ConfigMap, "ca", namespace, labels={"app": "a"}, data={"ca.crt": "pem"})
    await client.with_field_manager("issuer").create(filled)
    assert (await client.apply(placeholder, adopt=True)).data == filled.data


async def test_objects_that_were_listed_before_the_start_are_adopted_and_repaired(
    client, namespace, operate
):
    class Adopter(Reconciler[ConfigMap]):
        def setup(self, builder):
            builder.owns(Deployment)
            builder.owns(Service)

        async def reconcile(self, config):
            await self.client.apply(deployment(namespace), owner=config, adopt=True)
            await self.client.apply(service(namespace, HTTP), owner=config)

    config = await client.create(named(ConfigMap, "c", namespace))
    old = deployment(namespace, {"name": "sidecar", "image": "old:1"})
    await client.with_field_manager("helm").create(old)
    ours = await client.with_field_manager("adopter").apply(service(namespace, HTTP), owner=config)
    await edit(client, ours, swap("/spec/ports/0/port", 81))
    await (await operate(Adopter(), manual=True)).reconcile(config)
    assert [each.name for each in (await stored(client, old)).spec.template.spec.containers] == [
        "app"
    ]
    assert [each.port for each in (await stored(client, ours)).spec.ports] == [80]


async def test_a_repair_takes_no_bystander_of_the_refused_field(client, namespace):
    @Rule(
        "!(self.mode == 'auto' && has(self.tuning))",
        field_path=".tuning",
        message="may not be specified when mode is auto",
    )
    class Spec(Model):
        mode: str
        tuning: dict[str, str] | None = None
        backup: dict[str, str] | None = None

    class Database(Resource, group="takeover.example.com", version="v1"):
        spec: Spec

    await install(client, Database)
    wanted = named(Database, "d", namespace, spec=Spec(mode="auto"))
    await client.apply(wanted)
    await edit(client, wanted, put("/spec/backup", {"to": "vault"}), by="backups")
    await edit(client, wanted, swap("/spec/mode", "manual"), put("/spec/tuning", {"a": "1"}))
    assert (await client.apply(wanted)).spec == Spec(mode="auto", backup={"to": "vault"})


async def test_a_shared_label_makes_no_predecessor(client, namespace):
    for name in "ab":
        config = named(ConfigMap, "c", namespace, labels={"part-of": "shop"}, data={name: "1"})
        applied = await client.with_field_manager(name).apply(config, adopt=True)
    assert applied.data == {"a": "1", "b": "1"}


async def test_a_set_that_was_not_told_to_adopt_takes_nothing(client, namespace):
    config = named(ConfigMap, "c", namespace, data={"a": "1"})
    await ApplySet(client.with_field_manager("old"), "s", namespace=namespace).apply([config])
    await edit(client, config, swap("/data/a", "2"), put("/data/mine", "x"))
    await ApplySet(client.with_field_manager("new"), "s", namespace=namespace).apply([config])
    assert (await stored(client, config)).data == {"a": "1", "mine": "x"}


@pytest.mark.parametrize("verb", ["create", "apply"])
async def test_what_was_applied_to_an_adopted_object_can_be_dropped(verb, client, namespace):
    def secret(*keys):
        values = dict.fromkeys(keys, "x")
        return named(Secret, "s", namespace, labels=values, data=dict.fromkeys(keys, b"x"))

    await getattr(client.with_field_manager("helm"), verb)(secret("user", "revoked", "recovery"))
    await client.apply(secret("user", "revoked"), adopt=True)
    result = await client.apply(secret("user"))
    assert set(result.data) == set(result.metadata.labels) == {"user", "recovery"}


async def test_a_key_that_is_still_shared_with_its_creator_can_be_dropped(client, namespace):
    def secret(*keys):
        return named(Secret, "s", namespace, data=dict.fromkeys(keys, b"x"))

    await client.with_field_manager("helm").create(secret("user", "revoked", "mesh", "recovery"))
    await client.with_field_manager("mesh").apply(secret("mesh"))
    await client.apply(secret("user", "revoked", "mesh"))
    assert set((await client.apply(secret("user"), adopt=True)).data) == {
        "user",
        "mesh",
        "recovery",
    }


async def test_adopting_a_workload_that_agrees_leaves_its_template_alone(client, namespace):
    old = deployment(namespace)
    old.spec.template.metadata.annotations["kubectl.kubernetes.io/restartedAt"] = "yesterday"
    old.spec.template.metadata.labels["chart"] = "1.0"
    old = await client.with_field_manager("helm").create(old)
    assert (await client.apply(deployment(namespace), adopt=True)).spec == old.spec
