"""The real API server calls these webhooks over verified TLS."""

import asyncio
import json
import logging
import socket
import ssl
from datetime import timedelta

import aiohttp
import pytest
from prometheus_client import REGISTRY

from ctrlpy import (
    ApiError,
    Forbidden,
    Model,
    ObjectMeta,
    Plugin,
    Reconciler,
    Resource,
)
from ctrlpy.api.admissionregistration_v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.autoscaling_v1 import Scale
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Node, Secret
from ctrlpy.testing import eventually, eventually_gone
from ctrlpy.webhook import (
    ConversionWebhook,
    Denied,
    MutatingWebhook,
    ValidatingWebhook,
    WebhookOptions,
)
from ctrlpy.webhook.registration import CRD
from examples.webhook import PinnedImages, TeamLabel
from tests.widgets import install, named


def deployment(namespace, name="web", image="web:1", replicas=2):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": image}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod}
    return Deployment.from_dict({"metadata": {"name": name, "namespace": namespace}, "spec": spec})


class Stamp(MutatingWebhook[ConfigMap]):
    async def mutate(self, obj, request):
        obj.metadata.annotations["example.com/stamp"] = request.operation


async def test_the_example_labels_warns_and_denies(operate, client, namespace, caplog):
    await client.patch(named(Namespace, namespace), {"metadata": {"labels": {"team": "blue"}}})
    await operate(TeamLabel(), PinnedImages(), least_privilege=True)
    created = await client.create(deployment(namespace, replicas=1))
    assert created.metadata.labels == {"team": "blue"}
    assert "a single replica is down" in caplog.text
    with pytest.raises(Forbidden, match="the container c needs an image with a fixed tag"):
        await client.create(deployment(namespace, "loose", image="registry:5000/web"))


async def test_a_partial_model_changes_only_what_was_edited(operate, client, namespace):
    class Spec(Model):
        replicas: int = 0
        paused: bool = True

    class Partial(Resource, group="apps", version="v1", kind="Deployment"):
        spec: Spec

    class Double(MutatingWebhook[Partial]):
        async def mutate(self, obj, request):
            obj.spec.replicas *= 2

    plain = await client.create(deployment(namespace, replicas=4), dry_run=True)
    await operate(Double())
    assert (await client.create(deployment(namespace))).spec == plain.spec


async def test_a_webhook_sees_operation_old_object_user_and_dry_run(operate, client, namespace):
    seen = []

    class Record(ValidatingWebhook[ConfigMap]):
        operations = ("CREATE", "UPDATE", "DELETE")
        object_selector = "watched in (yes, sure)"

        async def validate(self, obj, request):
            assert "system:masters" in request.user.groups
            old = request.old and request.old.data["n"]
            seen.append((request.operation, obj.data["n"], old, request.dry_run))

    await operate(Record())
    await client.create(named(ConfigMap, "other", namespace, data={"n": "0"}))
    config = named(ConfigMap, "a", namespace, labels={"watched": "yes"}, data={"n": "1"})
    await client.create(config, dry_run=True)
    await client.create(config)
    await client.patch(config, {"data": {"n": "2"}})
    await client.delete(config)
    assert seen == [
        ("CREATE", "1", None, True),
        ("CREATE", "1", None, False),
        ("UPDATE", "2", "1", False),
        ("DELETE", "2", "2", False),
    ]


async def test_subresources_are_reviewed_also_those_with_their_own_kind(operate, client, namespace):
    class Capacity(MutatingWebhook[Node]):
        subresources = ("status",)

        async def mutate(self, node, request):
            node.status.capacity["cpu"] = "100"

    class Ceiling(ValidatingWebhook[Scale]):
        subresources = ("scale",)
        subresource_of = (Deployment,)

        async def validate(self, scale, request):
            raise Denied(f"{scale.spec.replicas} is too many", code=422)

    await operate(Capacity(), Ceiling())
    node = await client.create(named(Node, namespace))
    assert not node.status.capacity
    assert (await client.patch(node, {}, subresource="status")).status.capacity == {"cpu": "100"}
    await client.delete(node)
    scale = client.subresource(await client.create(deployment(namespace)), "scale")
    wanted = await scale.get(Scale)
    wanted.spec.replicas = 9
    with pytest.raises(ApiError, match="9 is too many") as refused:
        await scale.update(wanted)
    assert refused.value.code == 422


async def test_errors_follow_the_failure_policy(operate, client, namespace):
    class Broken(ValidatingWebhook[ConfigMap]):
        timeout = 2
        error_code = 422

        async def validate(self, obj, request):
            if obj.name == "false":
                return False
            if obj.name == "crash":
                raise KeyError("internal-detail")
            return None

    class Optional(MutatingWebhook[ConfigMap]):
        failure_policy = "Ignore"
        timeout = 1

        async def mutate(self, obj, request):
            obj.data["half"] = "done"
            if obj.name == "slow":
                await asyncio.Event().wait()
            raise RuntimeError

    await operate(Broken(), Optional())
    for name in ("fine", "slow"):
        assert (await client.create(named(ConfigMap, name, namespace))).data == {}
    for name, error in (("crash", "KeyError"), ("false", "TypeError")):
        with pytest.raises(ApiError, match=f"broken failed on ConfigMap .*{error}") as refused:
            await client.create(named(ConfigMap, name, namespace))
        assert refused.value.code == 422
        assert "internal-detail" not in str(refused.value)


class Caller:
    """Sends reviews as the API server would, trusting only the registered bundle."""

    def __init__(self, configuration):
        target = configuration.webhooks[0].client_config
        self.url = target.url
        self.tls = ssl.create_default_context(cadata=target.ca_bundle.decode())

    async def post(self, body, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()

        async def chunks():
            yield data

        headers = {"Content-Type": content_type}
        async with (
            aiohttp.ClientSession() as session,
            session.post(self.url, data=chunks(), headers=headers, ssl=self.tls) as response,
        ):
            return response.status, await response.text()


def review(obj, version="v1", **fields):
    kind = {"version": "v1", "kind": obj.kind}
    request = {"uid": "u", "kind": kind, "operation": "CREATE", "object": obj.to_dict(), **fields}
    return {
        "apiVersion": f"admission.k8s.io/{version}",
        "kind": "AdmissionReview",
        "request": request,
    }


async def test_malformed_and_oversized_reviews_get_a_clear_refusal(operate, client):
    def refusals():
        labels = {"webhook": "/stamp", "code": "400"}
        return REGISTRY.get_sample_value("controller_runtime_webhook_requests_total", labels) or 0

    await operate(Stamp())
    caller, before = Caller(await client.get(MutatingWebhookConfiguration, "stamp")), refusals()
    config = named(ConfigMap, "a")
    malformed = [
        (b"", "expected an AdmissionReview"),
        (b"{not json", "malformed"),
        (b'{"x":' + b"[" * 100_000, "expected an AdmissionReview"),
        ({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}, "`request`"),
        (review(config, "v2"), "v1 or v1beta1"),
        (review(config, operation="BURN"), "unknown operation"),
        (review(config, object=None), "no object"),
        (review(named(Node, "a")), "takes only ConfigMap"),
    ]
    for body, why in malformed:
        status, text = await caller.post(body)
        assert (status, why in text) == (400, True), text
    assert refusals() == before + len(malformed)
    assert (await caller.post(review(config), "text/plain"))[0] == 415
    assert await caller.post(b" " * (7 * 2**20 + 1)) == (413, "the review is larger than 7 MiB\n")
    answer = json.loads((await caller.post(review(config, "v1beta1")))[1])
    assert answer["apiVersion"] == "admission.k8s.io/v1beta1"
    assert (answer["response"]["uid"], answer["response"]["allowed"]) == ("u", True)


async def test_no_secret_value_reaches_an_answer_or_the_log(operate, client, caplog):
    class Careless(ValidatingWebhook[Secret]):
        async def validate(self, secret, request):
            value = secret.data["password"]
            request.warn(f"weak: {value.decode()}")
            if secret.name == "crash":
                raise ValueError(value[1:])
            raise Denied(f"bad password {value!r} in {secret.to_dict()['data']}")

    caplog.set_level(logging.DEBUG, "tests")
    await operate(Careless())
    caller = Caller(await client.get(ValidatingWebhookConfiguration, "careless"))
    for name, why in (("deny", "bad password b'[withheld]'"), ("crash", "ValueError")):
        _, text = await caller.post(review(named(Secret, name, data={"password": b"hunter2-x"})))
        assert why in text
        assert "unter2" not in text + caplog.text
        assert "aHVudGVyMi14" not in text + caplog.text
    assert "webhook failed" in caplog.text


async def test_a_cached_kind_is_read_without_a_request(operate, sandbox, client, namespace):
    class Count(MutatingWebhook[ConfigMap]):
        def setup(self, builder):
            builder.caches(Secret)

        async def mutate(self, obj, request):
            obj.data["secrets"] = str(len(await self.client.list(Secret, namespace=obj.namespace)))

    await client.create(named(Secret, "one", namespace))
    await (await operate(Count(), least_privilege=True)).settle(quiet=0.05)
    mark = len(sandbox.requests())
    assert (await client.create(named(ConfigMap, "a", namespace))).data == {"secrets": "1"}
    assert not [r for r in sandbox.requests()[mark:] if (r.resource, r.verb) == ("secrets", "list")]


async def test_registration_is_limited_to_the_namespaces_and_ends_with_the_operator(
    operate, client, namespace
):
    operator = await operate(Stamp())
    assert (await client.create(named(ConfigMap, "a", namespace))).metadata.annotations
    elsewhere = await client.create(named(ConfigMap, "a", "default"), dry_run=True)
    assert not elsewhere.metadata.annotations
    await operator.stop()
    assert not (await client.create(named(ConfigMap, "b", namespace))).metadata.annotations
    assert await client.list(MutatingWebhookConfiguration) == []


class Remote(Stamp):
    name = "remote"
    register = False


class Shop(Plugin):
    name = "shop"

    def setup(self, manager):
        self.remote, self.bundles = Remote(), []
        defaults = WebhookOptions(
            name="the-shop", domain="example.com", labels={"a": "b"}, owner="namespace", port=443
        )
        manager.webhooks.set_defaults(defaults)
        manager.add(Stamp())
        manager.add(self.remote)

        async def ship():
            self.bundles.append(await manager.webhooks.configuration(self.remote, name="far"))

        manager.webhooks.on_bundle_change(ship)


async def test_service_mode_registers_a_service_and_gives_other_clusters_its_dns_name(
    operate, client, namespace
):
    options = WebhookOptions(mode="service", namespace=namespace, service_port=8443)
    await operate(shop := Shop(), webhooks=options, least_privilege=True)
    stored = await client.get(MutatingWebhookConfiguration, "the-shop")
    [entry] = stored.webhooks
    assert (entry.name, stored.metadata.labels) == ("stamp.example.com", {"a": "b"})
    service = {"name": "the-shop", "namespace": namespace, "path": "/stamp", "port": 8443}
    assert entry.client_config.service.to_dict() == service
    assert [(o.kind, o.name) for o in stored.metadata.owner_references] == [
        ("Namespace", namespace)
    ]
    [far] = await eventually(lambda: shop.bundles)
    assert far.webhooks[0].client_config.url == f"https://the-shop.{namespace}:8443/remote"
    assert far.webhooks[0].client_config.ca_bundle == entry.client_config.ca_bundle
    await client.create(far, dry_run=True)


async def test_disabling_webhooks_removes_what_an_earlier_run_registered(operate, client):
    await operate(Shop())
    await operate(shop := Shop(), disable_webhooks=["stamp", "remote"], least_privilege=True)
    assert await client.find(MutatingWebhookConfiguration, "the-shop") is None
    assert await eventually(lambda: shop.bundles) == [None]


class SizeV1(Model):
    size: str = "0"


class SizeV2(Model):
    millimetres: int = 0


class BoltV1(Resource, group="test.example.com", version="v1", kind="Bolt"):
    spec: SizeV1 = SizeV1()


class BoltV2(Resource, group="test.example.com", version="v2", kind="Bolt"):
    spec: SizeV2 = SizeV2()


class BoltConversion(ConversionWebhook[BoltV2 | BoltV1]):
    async def convert(self, bolt, to):
        if to is BoltV1:
            return BoltV1(spec=SizeV1(size=f"M{bolt.spec.millimetres}"))
        if not bolt.spec.size.startswith("M"):
            raise Denied(f"{bolt.spec.size} is not metric")
        labels = ObjectMeta(labels={"converted": "yes"})
        return BoltV2(metadata=labels, spec=SizeV2(millimetres=int(bolt.spec.size[1:])))


async def test_versions_are_converted_also_after_a_restart(operate, client, namespace):
    seen = []

    class Bolts(Reconciler[BoltV1]):
        async def reconcile(self, bolt):
            seen.append(bolt.spec.size)

    first = await operate(Bolts(), BoltConversion(), least_privilege=True)
    await client.create(named(BoltV1, "a", namespace, labels={"k": "v"}, spec=SizeV1(size="M8")))
    stored = await client.get(BoltV2, "a", namespace)
    assert (stored.spec.millimetres, stored.metadata.labels) == (8, {"k": "v", "converted": "yes"})
    with pytest.raises(ApiError, match="1/4 is not metric"):
        await client.create(named(BoltV1, "b", namespace, spec=SizeV1(size="1/4")))
    await first.stop()
    crd = await client.get(CRD, "bolts.test.example.com")
    assert crd["spec"]["conversion"] == {"strategy": "None"}
    seen.clear()
    await operate(Bolts(), BoltConversion())
    assert set(await eventually(lambda: seen)) == {"M8"}
    await client.delete(stored)


async def test_outside_a_sandbox_only_a_crd_that_names_the_webhook_is_kept_current(
    operate, client, caplog
):
    class NutV1(BoltV1, kind="Nut"):
        pass

    class NutV2(BoltV2, kind="Nut"):
        pass

    class Nuts(ConversionWebhook[NutV2 | NutV1]):
        async def convert(self, nut, to):
            return to()

    async def conversion():
        return (await client.get(CRD, crd.name))["spec"]["conversion"]

    async def has_bundle():
        return "caBundle" in (await conversion())["webhook"]["clientConfig"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"https://127.0.0.1:{free.getsockname()[1]}"
    options = WebhookOptions(url=url, overlap=timedelta(seconds=2))
    crd = await install(client, NutV2, NutV1)
    await operate(Nuts(), webhooks=options, in_sandbox=False, least_privilege=True)
    assert "no CRD uses our conversion webhook" in caplog.text
    assert await conversion() == {"strategy": "None"}
    webhook = {"clientConfig": {"url": f"{url}/nuts"}, "conversionReviewVersions": ["v1"]}
    await client.patch(crd, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
    await eventually(has_bundle)


@pytest.mark.parametrize("reviewed", [False, True])
async def test_a_new_rule_does_not_keep_an_old_object_from_going(
    reviewed, client, namespace, operate
):
    class Strict(ValidatingWebhook[ConfigMap]):
        reviews_finalizer_removal = reviewed

        async def validate(self, obj, request):
            raise Denied("too old")

    async def refused(**patch):
        with pytest.raises(Exception, match="too old"):
            await client.patch(old, patch)

    old = await client.create(named(ConfigMap, "c", namespace, finalizers=["a.io/a", "a.io/b"]))
    await operate(Strict())
    await refused(metadata={"finalizers": None})
    await client.delete(old)
    await refused(metadata={"finalizers": None}, data={"also": "this"})
    await refused(metadata={"finalizers": None, "labels": {"also": "this"}})
    if reviewed:
        await refused(metadata={"finalizers": None})
    else:
        await client.patch(old, {"metadata": {"finalizers": ["a.io/b"]}})
        await client.patch(old, {"metadata": {"finalizers": None}})
        await eventually_gone(client, old)
