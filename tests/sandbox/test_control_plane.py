import contextlib
import http.client
import json
import os
import socket
import ssl
import stat
import subprocess
import sys

import pytest

from ctrlpy.pki import Authority, LeafSpec
from ctrlpy.sandbox import Sandbox, SandboxError
from ctrlpy.testing import FaultProxy, eventually


@pytest.fixture(scope="module")
def private():
    """A sandbox that tests may disturb."""
    with Sandbox() as running:
        yield running


def get(sandbox, path, *, token=None, certificate=None, url=None):
    context = ssl.create_default_context(cafile=sandbox.ca_cert)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if certificate:
        context.load_cert_chain(certificate)
    address = (url or sandbox.url).removeprefix("https://")
    with contextlib.closing(http.client.HTTPSConnection(address, context=context)) as connection:
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.mark.parametrize("path", ["/api/v1/namespaces", "/version", "/healthz"])
@pytest.mark.parametrize("token", [None, "wrong"])
def test_the_api_server_refuses_strangers(sandbox, path, token):
    assert get(sandbox, path, token=token)[0] == 401


def test_etcd_and_the_credentials_lie_in_a_folder_closed_to_other_users(sandbox):
    assert stat.S_IMODE(sandbox.directory.stat().st_mode) == 0o700
    assert (sandbox.directory / "etcd:2379").is_socket()
    for secret in (sandbox.kubeconfig, sandbox.ca_key):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize(("user", "admitted"), [(0, True), (65534, False)])
def test_etcd_admits_only_the_sandboxs_owner(sandbox, user, admitted):
    program = (
        f"import os, socket; os.chdir({str(sandbox.directory)!r}); os.setuid({user}); "
        "socket.socket(socket.AF_UNIX).connect('etcd:2379')"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode == 0) is admitted
    assert admitted or "PermissionError" in result.stderr


def test_a_service_account_token_has_only_the_rights_it_is_given(sandbox, namespace):
    def kubectl(line):
        return sandbox.kubectl("-n", namespace, *line.split())

    kubectl("create serviceaccount robot")
    token = kubectl("create token robot").strip()
    status, answer = get(sandbox, f"/api/v1/namespaces/{namespace}/secrets", token=token)
    assert status == 403
    assert f"system:serviceaccount:{namespace}:robot" in answer["message"]
    assert [r.code for r in sandbox.requests() if r.user.endswith(f"{namespace}:robot")] == [403]


async def test_a_client_certificate_from_the_authority_is_accepted(sandbox, tmp_path):
    authority = Authority.from_pem(sandbox.ca_cert.read_bytes(), sandbox.ca_key.read_bytes())
    spec = LeafSpec(
        common_name="tester", organizations=["system:masters"], usages=["client"], algorithm="ec"
    )
    leaf = await authority.issue(spec)
    (tmp_path / "client.pem").write_bytes(leaf.cert_pem + leaf.key_pem)
    assert get(sandbox, "/api/v1/namespaces", certificate=tmp_path / "client.pem")[0] == 200


def test_a_privileged_pod_can_be_created_in_a_fresh_namespace(sandbox, namespace):
    assert "created" in sandbox.kubectl("run", "a", "--image=none", "--privileged", "-n", namespace)


def test_the_kubectl_line_works_as_pasted_and_leaves_the_home_folder_alone(sandbox, tmp_path):
    line = f"{sandbox.kubectl_command} get namespace default -o name"
    output = subprocess.check_output(line, shell=True, text=True, env={"HOME": str(tmp_path)})
    assert output == "namespace/default\n"
    assert not list(tmp_path.iterdir())


def test_a_failing_kubectl_raises_with_its_message(sandbox):
    with pytest.raises(SandboxError, match=r'get pod absent failed.*"absent" not found'):
        sandbox.kubectl("get", "pod", "absent")


def test_each_request_is_recorded_once_by_the_time_it_is_answered(sandbox, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    sandbox.kubectl("create", "--raw", path, "-f-", input='{"metadata": {"name": "a"}}')
    sandbox.kubectl("get", "--raw", f"{path}?watch=true&resourceVersion=0&timeoutSeconds=1")
    get(sandbox, f"{path}/b", token=sandbox.token)
    records = [record for record in sandbox.requests() if record.namespace == namespace]
    assert [(r.verb, r.resource, r.name, r.code, r.user, r.is_write) for r in records] == [
        ("create", "configmaps", "a", 201, "admin", True),
        ("watch", "configmaps", "", 200, "admin", False),
        ("get", "configmaps", "b", 404, "admin", False),
    ]
    assert records[0].user_agent.startswith("kubectl/")
    assert records[0].received <= records[0].answered <= records[1].received


def test_misuse_gets_a_clear_error(private):
    with pytest.raises(SandboxError, match="audit=True"):
        private.requests()
    with pytest.raises(SandboxError, match="already running"):
        private.start()
    with pytest.raises(SandboxError, match="already running"):
        private.start_api_server()
    with pytest.raises(SandboxError, match="not a backup"):
        private.restore(private.directory)
    with pytest.raises(SandboxError, match="not running"):
        Sandbox().kubectl("version")
    with pytest.raises(TypeError, match="list of flags"):
        Sandbox(api_server_args="--v=2")


async def test_the_controller_manager_runs_workloads_and_collects_garbage(private):
    namespace = private.create_namespace()

    def pods():
        path = f"/api/v1/namespaces/{namespace}/pods"
        return get(private, path, token=private.token)[1]["items"]

    private.start_controller_manager()
    private.kubectl("-n", namespace, "create", "deployment", "web", "--image=none")
    await eventually(pods, timeout=90)
    private.kubectl("-n", namespace, "delete", "deployment", "web")
    await eventually(lambda: not pods(), timeout=90)
    private.stop_controller_manager(kill=True)


async def test_the_controller_manager_can_stand_for_a_lease(private):
    private.start_controller_manager("--leader-elect", "--leader-elect-resource-name=contested")
    path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/contested"
    await eventually(lambda: get(private, path, token=private.token)[0] == 200)
    private.stop_controller_manager()


def test_a_stopped_api_server_keeps_its_port_and_its_data(private):
    path = f"/api/v1/namespaces/{private.create_namespace()}"
    with FaultProxy(private) as proxy:
        private.stop_api_server()
        with pytest.raises(ConnectionRefusedError):
            get(private, path)
        with pytest.raises(ConnectionError):
            get(private, path, url=proxy.url)
        with socket.socket() as rival, pytest.raises(OSError, match="in use"):
            rival.bind(("127.0.0.1", int(private.url.rpartition(":")[2])))
        private.start_api_server()
        assert get(private, path, token=private.token, url=proxy.url)[0] == 200


def test_a_restore_takes_objects_and_resource_versions_back(private):
    def namespaces():
        answer = get(private, "/api/v1/namespaces", token=private.token)[1]
        names = {item["metadata"]["name"] for item in answer["items"]}
        return names, int(answer["metadata"]["resourceVersion"])

    kept = private.create_namespace()
    backup = private.backup()
    lost = {private.create_namespace() for _ in range(30)}
    _, version_before = namespaces()
    private.restore(backup)
    names, version = namespaces()
    assert kept in names
    assert not lost & names
    assert version < version_before
