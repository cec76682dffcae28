"""Mistakes in a webhook or its options show before anything runs."""

import subprocess
import sys
from datetime import timedelta

import pytest

from ctrlpy import Manager
from ctrlpy.api.core_v1 import ConfigMap, Pod
from ctrlpy.cli.offline import offline_config
from ctrlpy.webhook import ConversionWebhook, MutatingWebhook, WebhookOptions


class Hook(MutatingWebhook[Pod]):
    async def mutate(self, obj, request):
        pass


async def one_argument(self, obj):
    pass


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"mutate": lambda *_: None}, "async def"),
        ({"mutate": one_argument}, r"mutate\(self, obj, request\)"),
        ({"name": "Big Name"}, "lower-case"),
        ({"path": "pods"}, "like /mutate/pods"),
        ({"operations": "CREATE"}, r"write \['CREATE'\]"),
        ({"operations": ["PATCH"]}, "must be from CREATE"),
        ({"subresources": ["scale"]}, "subresource_of"),
        ({"failure_policy": "fail"}, "'Fail' or 'Ignore'"),
        ({"timeout": 31}, "1 to 30"),
        ({"qualified_name": "a.b"}, "three parts"),
        ({"object_selector": "a in"}, "object_selector: cannot read"),
        ({"namespace_selector": "a>1"}, "cannot compare"),
    ],
)
def test_a_faulty_webhook_is_refused(attributes, message):
    with pytest.raises(TypeError, match=f"Faulty: .*{message}"):
        Manager(type("Faulty", (Hook,), attributes)(), config=offline_config())


def test_kinds_and_names_must_make_sense():
    class Mixed(ConversionWebhook[Pod | ConfigMap]):
        async def convert(self, obj, to):
            return obj

    with pytest.raises(TypeError, match="several versions of one kind"):
        Manager(Mixed(), config=offline_config())
    with pytest.raises(TypeError, match="the same name or path"):
        Manager(Hook(), Hook(), config=offline_config())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "outside a cluster, give --webhook-url"),
        ({"mode": "url"}, "needs --webhook-url"),
        ({"url": "http://localhost"}, "the URL must be like"),
        ({"url": "localhost", "overlap": timedelta(days=11)}, "a third of the lifetime"),
        ({"url": "localhost", "register": False}, "--webhook-cert-dir"),
    ],
)
async def test_faulty_options_are_refused(options, message):
    with pytest.raises(TypeError, match=message):
        await Manager(Hook(), config=offline_config(), webhooks=WebhookOptions(**options)).run()


def test_url_mode_listens_on_loopback_at_the_port_of_the_url():
    manager = Manager(
        Hook(), config=offline_config(), webhooks=WebhookOptions(url="localhost:8444")
    )
    options = manager.webhooks.options
    assert (options.mode, options.host, options.port) == ("url", "127.0.0.1", 8444)


def test_an_operator_without_webhooks_does_not_import_them():
    program = """
import sys
from ctrlpy.cli.operator import command
from ctrlpy.cli.offline import describe_offline, offline_config
from examples.widget import WidgetReconciler

command([WidgetReconciler()])
describe_offline([WidgetReconciler()], offline_config()).check()
print([name for name in ("ctrlpy.webhook", "aiohttp.web", "cryptography") if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


def test_a_chosen_name_survives_a_mixin():
    class Mixin:
        pass

    class Chosen(Hook):
        name = "chosen"

    class Child(Mixin, Chosen):
        pass

    class PodLabelWebhook(Mixin, Hook):
        pass

    assert (Child.name, PodLabelWebhook.name) == ("chosen", "pod-label")
