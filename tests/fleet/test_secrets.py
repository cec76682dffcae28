"""Members from kubeconfig Secrets, also from the command line."""

import base64
import json
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from ctrlpy import Options, manifests
from ctrlpy.api.core_v1 import ConfigMap, Secret
from ctrlpy.cli import commands
from ctrlpy.cli.operator import command, resolve
from ctrlpy.fleet import MemberSecrets
from ctrlpy.testing import eventually
from examples.widget import Widget, WidgetReconciler
from tests.fleet.rig import SERVING, events, fetch
from tests.widgets import install, named

LABEL = {"fleet": "test"}


async def test_secrets_work_as_people_and_cluster_api_save_them(
    sandbox, client, namespace, operate, tmp_path
):
    document = yaml.safe_load(sandbox.kubeconfig.read_text())
    text = yaml.safe_dump(document)
    other = {"name": "other", "context": {"cluster": "other", "user": "plugin"}}
    marker = tmp_path / "ran"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch"}
    plugin["args"] = [str(marker)]
    several = document | {
        "contexts": [other, *document["contexts"]],
        "users": [{"name": "plugin", "user": {"exec": plugin}}, *document["users"]],
    }

    def as_user(**user):
        return json.dumps(document | {"users": [document["users"][0] | {"user": user}]}).encode()

    good = {
        "bom": text.encode("utf-8-sig"),
        "crlf": text.replace("\n", "\r\n").encode(),
        "powershell": text.encode("utf-16"),
        "json": json.dumps(document, indent="\t").encode(),
        "several": yaml.safe_dump(several).encode(),
    }
    junk = base64.b64encode(b"junk").decode()
    bad = {
        "empty": (b"", "kubeconfig is empty"),
        "unchosen": (json.dumps(several | {"current-context": ""}).encode(), "current-context"),
        "encoded-twice": (base64.b64encode(text.encode()), "expected fields such as"),
        "plugin": (as_user(exec=plugin), "exec refused"),
        "file": (as_user(tokenFile=str(marker)), "tokenFile refused"),
        "key": (as_user(**{"client-certificate-data": junk, "client-key-data": junk}), "PEM"),
    }
    contents = good | {name: content for name, (content, _) in bad.items()}
    for name, content in contents.items():
        await client.create(
            named(Secret, name, namespace, labels=LABEL, data={"kubeconfig": content})
        )
    await client.create(named(Secret, "misnamed", namespace, labels=LABEL, data={"config": b"x"}))
    await client.create(named(Secret, "unlabelled", namespace, data={"kubeconfig": good["bom"]}))
    for name in ("capi-kubeconfig", "capi-ca", "capi-machine-0"):
        labels = LABEL | {"cluster.x-k8s.io/cluster-name": "capi"}
        fields = {"type": "cluster.x-k8s.io/secret", "data": {"value": text.encode()}}
        await client.create(named(Secret, name, namespace, labels=labels, **fields))

    members = MemberSecrets(LABEL, namespace=namespace)
    operator = await operate(WidgetReconciler(), members=members, least_privilege=True, **SERVING)
    await operator.settle()

    async def problems():
        status = json.loads((await fetch(operator, "debug", "/status"))[1])
        return {each["name"]: each["error"] for each in status["members"]}

    found = await problems()
    assert "its keys are: config" in found.pop("misnamed")
    for name, (_, words) in bad.items():
        assert words in found[name]
        assert sandbox.token not in found.pop(name)
    assert found == dict.fromkeys([*good, "capi"])
    assert not marker.exists()

    async def all_told():
        return len(await events(client, namespace, "MemberInvalid")) == len(bad) + 1

    await eventually(all_told)
    await client.update(
        named(Secret, "empty", namespace, labels=LABEL, data={"value": good["bom"]})
    )
    await client.patch(named(Secret, "json", namespace), {"metadata": {"labels": None}})
    assert await eventually(lambda: events(client, namespace, "MemberReady"))
    assert "json" not in await problems()


PROGRAM = """
import atexit, sys
import ctrlpy
from examples.widget import WidgetReconciler

atexit.register(lambda: print("loaded:", any("fleet" in name for name in sys.modules)))
ctrlpy.main(WidgetReconciler())
"""


async def test_an_unchanged_operator_loads_the_fleet_only_when_the_flag_asks(
    sandbox, client, namespace, tmp_path
):
    document = yaml.safe_load(sandbox.kubeconfig.read_text())
    document["contexts"][0]["context"]["namespace"] = namespace
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(document))
    await install(client, Widget)
    await client.create(named(Widget, "w", namespace, spec={}))
    for name, content in (("edge", kubeconfig.read_bytes()), ("broken", b"")):
        await client.create(named(Secret, name, namespace, labels=LABEL, data={"value": content}))

    def once(*flags):
        flags += (f"--kubeconfig={kubeconfig}", f"--namespace={namespace}", "--once")
        return subprocess.run(
            [sys.executable, "-c", PROGRAM, *flags], capture_output=True, text=True
        )

    fleet = once("--member-secrets", "fleet=test")
    assert fleet.returncode == 1, fleet.stderr
    assert [" ".join(line.split()) for line in fleet.stdout.splitlines()] == [
        "CLUSTER CONTROLLER KIND OBJECT STATE",
        f"edge widget Widget {namespace}/w Ready",
        "broken - - - Failed: member broken: kubeconfig is empty",
        "loaded: True",
    ]
    assert await client.find(ConfigMap, "w", namespace)
    single = once("--debug-bind-address=127.0.0.1:0")
    assert single.stdout.startswith("CONTROLLER")
    assert single.stdout.endswith("loaded: False\n")


def generated(tmp_path, *args):
    result = CliRunner().invoke(commands.main, ["generate", *args, "-o", tmp_path / args[0]])
    assert result.exit_code == 0, result.output
    objects = manifests.load(tmp_path / args[0])
    rights = {
        (each.namespace, resource): set(rule["verbs"])
        for each in objects
        for rule in each.get("rules") or ()
        for resource in rule["resources"]
    }
    return rights, [each.name for each in objects if each.kind == "CustomResourceDefinition"]


def test_the_rights_of_a_reconciler_move_to_the_members(tmp_path):
    target = ("examples/widget.py", "--member-secrets=fleet=test")
    home, _ = generated(tmp_path, "deploy", *target, "--image=widget")
    assert {resource for _, resource in home} == {"secrets", "events", "leases"}
    assert home["widget-operator-system", "secrets"] == {"list", "watch"}
    member, crds = generated(tmp_path, "member", *target)
    kinds = {"widgets", "widgets/status", "widgets/finalizers", "configmaps", "events"}
    assert (set(member), crds) == ({("", kind) for kind in kinds}, ["widgets.example.com"])


def test_a_hub_needs_only_what_it_declares_in_a_member(tmp_path):
    verbs = {"get", "list", "watch", "create", "patch", "delete"}
    assert generated(tmp_path, "member", "examples/fleet.py") == ({("", "configmaps"): verbs}, [])


def test_an_operators_own_options_keep_their_names():
    class Own(Options):
        members: int = 1
        member_secrets: str = ""

    parts = [WidgetReconciler()]
    given = command(parts, Own).make_context(None, ["--members=3", "--member-secrets=("])
    _, settings = resolve(parts, Own, **given.params)
    assert (settings.options, settings.members) == (Own(members=3, member_secrets="("), None)


@pytest.mark.parametrize(
    ("flags", "words"),
    [([], "has no members"), (["--member-secrets= "], "is empty"), (["--member-secrets=a in"], "")],
)
def test_a_missing_or_wrong_selector_is_a_usage_error(flags, words):
    result = CliRunner().invoke(commands.main, ["generate", "member", "examples/widget.py", *flags])
    assert result.exit_code == 2
    assert words in result.output
    assert "--member-secrets" in result.output
