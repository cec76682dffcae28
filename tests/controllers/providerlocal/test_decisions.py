"""The pure decisions of the contract and of the small controllers."""

import base64
import gzip
import stat
import subprocess

import pytest

from controllers.providerlocal import osconfig
from controllers.providerlocal.backup.entry import etcd_secret_of
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.dns.ingress import record_name
from controllers.providerlocal.dns.record import rewrite_rule
from controllers.providerlocal.inline import decode_inline, encode_inline
from controllers.providerlocal.kinds import Extension, InlineContent, OperatingSystemConfigSpec
from controllers.providerlocal.loadbalancers import is_served
from controllers.providerlocal.operations import ANNOTATION, is_due, operation_of
from ctrlpy import ObjectMeta
from ctrlpy.api.core_v1 import Namespace, Service
from ctrlpy.api.networking_v1 import Ingress

TIME = "2024-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("annotation", "deleting", "last", "operation", "due"),
    [
        (None, False, None, "Create", True),
        (None, False, "Create Error", "Create", True),
        (None, False, "Create Succeeded", "Reconcile", False),
        (None, False, "Reconcile Processing", "Reconcile", True),
        (None, False, "Migrate Error", "Migrate", True),
        (None, False, "Restore Processing", "Restore", True),
        (None, False, "Restore Succeeded", "Reconcile", False),
        (None, True, "Create Succeeded", "Delete", True),
        ("reconcile", False, "Create Succeeded", "Reconcile", True),
        ("migrate", True, "Create Succeeded", "Migrate", True),
        ("restore", True, None, "Delete", True),
        ("restore", False, "Migrate Succeeded", "Restore", True),
        ("wait-for-state", False, None, "Create", False),
        ("unheard-of", False, "Create Succeeded", "Reconcile", False),
    ],
)
def test_the_operation_follows_from_the_object(annotation, deleting, last, operation, due):
    metadata = {
        "annotations": {ANNOTATION: annotation} if annotation else {},
        "deletionTimestamp": TIME if deleting else None,
    }
    status = {}
    if last:
        type, state = last.split()
        rest = {"progress": 1, "description": "", "lastUpdateTime": TIME}
        status = {"lastOperation": {"type": type, "state": state, **rest}}
    obj = Extension.from_dict({"metadata": metadata, "spec": {"type": "x"}, "status": status})
    assert (operation_of(obj), is_due(obj, on_spec_change=False)) == (operation, due)


@pytest.mark.parametrize(
    ("entry", "secret"),
    [
        ("shoot--foo--bar--1234", "shoot--foo--bar/etcd-backup"),
        ("source-shoot--foo--bar--1234", "shoot--foo--bar/source-etcd-backup"),
        ("plain", "plain/etcd-backup"),
    ],
)
def test_an_entry_names_its_secret(entry, secret):
    assert str(etcd_secret_of(entry)) == secret


@pytest.mark.parametrize(
    ("pinned", "seed_zones", "gateway"),
    [
        ("1", ["0", "1"], "istio-ingress--1"),
        ("0,1", ["0", "1"], "istio-ingress"),
        ("", ["0", "1"], "istio-ingress"),
        ("0", ["0"], "istio-ingress"),
    ],
)
def test_a_shoot_in_one_of_several_zones_gets_that_gateway(pinned, seed_zones, gateway):
    annotations = {"high-availability-config.resources.gardener.cloud/zones": pinned}
    namespace = Namespace(metadata=ObjectMeta(annotations=annotations))
    cluster = Cluster.from_dict({"spec": {"seed": {"spec": {"provider": {"zones": seed_zones}}}}})
    assert rewrite_rule("api.a-b", namespace, cluster).split()[4:6] == [
        r"api\.a-b",
        f"istio-ingressgateway.{gateway}.svc.cluster.local",
    ]


def test_a_record_name_fits_however_long_the_ingress_name():
    assert len(record_name(Ingress(metadata=ObjectMeta(name="a" * 253)), "a.test")) == 253


API_SERVER = {"app": "kubernetes", "role": "apiserver"}


@pytest.mark.parametrize(
    ("labels", "with_sni", "without"),
    [
        ({"app": "nginx-ingress", "component": "controller"}, True, True),
        ({"app": "istio-ingressgateway", "istio": "ingressgateway--zone--2"}, True, False),
        ({"app": "istio-ingressgateway", "istio": "other"}, False, False),
        (API_SERVER, False, True),
        (API_SERVER | {"core.gardener.cloud/apiserver-exposure": "gardener-managed"}, False, False),
    ],
)
def test_sni_decides_which_load_balancers_are_served(labels, with_sni, without):
    service = Service.from_dict({"metadata": {"labels": labels}, "spec": {"type": "LoadBalancer"}})
    assert (is_served(service, sni=True), is_served(service, sni=False)) == (with_sni, without)


@pytest.mark.parametrize("encoding", ["", "b64", "gzip", "gzip+b64"])
def test_inline_content_survives_each_encoding(encoding):
    content = "grüße\n".encode()
    data = encode_inline(content, encoding)
    assert decode_inline(InlineContent(encoding=encoding, data=data)) == content


@pytest.mark.parametrize(
    ("encoding", "data", "problem"),
    [
        ("rot13", "", "use b64"),
        ("b64", "!!!!", "cannot be read as b64"),
        ("gzip+b64", "aGk=", "cannot be read as gzip"),
        ("gzip+b64", base64.b64encode(gzip.compress(bytes(2 << 20))).decode(), "1 MiB"),
    ],
    ids=["unknown", "not-base64", "not-gzip", "too-large"],
)
def test_unreadable_inline_content_is_explained(encoding, data, problem):
    with pytest.raises(ValueError, match=problem):
        decode_inline(InlineContent(encoding=encoding, data=data))


def test_the_script_writes_exactly_what_the_config_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(osconfig, "UNIT_FOLDER", str(tmp_path / "units"))
    binary, raw = bytes(range(256)), b"$HOME `echo x` \\\nEOF\nEOF_\nend\n"
    files = [
        {"path": f"{tmp_path}/it's $here/binary", "permissions": 0o640, "content": {}},
        {"path": f"{tmp_path}/raw", "content": {"transmitUnencoded": True}},
        {"path": f"{tmp_path}/empty", "content": {}},
    ]
    drop_ins = [{"name": "a.conf", "content": "A"}, {"name": "b.conf", "content": "B"}]
    units = [{"name": "x.service", "content": "X"}, {"name": "y.service", "dropIns": drop_ins}]
    spec = OperatingSystemConfigSpec.from_dict(
        {"type": "local", "purpose": "reconcile", "files": files, "units": units}
    )
    script = osconfig.render(spec, [binary, raw, b""])
    subprocess.run(["bash", "-e"], input=script, cwd=tmp_path, check=True)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {str(path.relative_to(tmp_path)): path.read_bytes() for path in written} == {
        "it's $here/binary": binary,
        "raw": raw,
        "empty": b"",
        "units/x.service": b"X",
        "units/y.service.d/a.conf": b"A",
        "units/y.service.d/b.conf": b"B",
    }
    assert stat.S_IMODE((tmp_path / "it's $here/binary").stat().st_mode) == 0o640
    assert b"\n" + raw in script


@pytest.mark.parametrize(("purpose", "restarts"), [("provision", True), ("reconcile", False)])
def test_only_provisioning_starts_the_downloader(purpose, restarts):
    script = osconfig.render(OperatingSystemConfigSpec(type="local", purpose=purpose), [])
    assert script.startswith(b"#!/bin/bash\n")
    assert script.endswith(b"systemctl restart cloud-config-downloader\n") == restarts
