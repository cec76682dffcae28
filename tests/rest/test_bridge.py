import datetime
import traceback

import aiohttp
import pytest
from kubernetes_asyncio import client
from kubernetes_asyncio.stream import WsApiClient

from ctrlpy.rest import Config, Connection, to_wire
from tests.rest.clusters import connect, get, named, post, username


async def test_an_api_client_shares_rotation_tls_settings_and_impersonation(sandbox, tmp_path):
    (tmp_path / "token").write_text("revoked")
    user = {"tokenFile": "token", "as": "ada", "as-groups": ["a", "b"]}
    async with (
        connect(tmp_path, sandbox, user=user, cluster={"tls-server-name": "kubernetes"}) as ours,
        ours.api_client() as api,
    ):
        ask = client.AuthenticationV1Api(api).create_self_subject_review
        with pytest.raises(client.ApiException, match="401"):
            await ask(client.V1SelfSubjectReview())
        (tmp_path / "token").write_text(sandbox.token)
        seen = (await ask(client.V1SelfSubjectReview())).status.user_info
    assert (seen.username, seen.groups[:2]) == ("ada", ["a", "b"])


async def test_an_api_client_asks_before_writes_and_follows_no_redirect(proxied, proxy, namespace):
    def refuse():
        raise RuntimeError("not the leader")

    async with proxied.api_client(before_send=refuse) as api:
        core = client.CoreV1Api(api)
        assert (await core.list_namespaced_config_map(namespace)).items == []
        with pytest.raises(RuntimeError, match="not the leader"):
            await core.create_namespaced_config_map(namespace, named("a"))
        proxy.respond(307, body="", headers={"Location": f"{proxy.url}/version"}, count=1)
        with pytest.raises(aiohttp.ClientError, match="redirect"):
            await core.list_namespaced_config_map(namespace)
    assert [request.method for request in proxy.requests] == ["GET", "GET"]


async def test_an_api_client_asks_again_before_aiohttp_resends_a_write(proxied, proxy, namespace):
    def lead_until_sent():
        if proxy.requests:
            raise RuntimeError("not the leader")

    proxy.drop_responses(count=1)
    async with proxied.api_client(before_send=lead_until_sent) as api:
        with pytest.raises(RuntimeError, match="not the leader"):
            await client.CoreV1Api(api).delete_namespaced_config_map("a", namespace)
    assert len(proxy.requests) == 1


async def test_websockets_are_authenticated_and_their_errors_hold_no_token(
    direct, sandbox, namespace, maps, tmp_path
):
    version = (await get(direct, maps))["metadata"]["resourceVersion"]
    await post(direct, maps, named("a"))
    (tmp_path / "token").write_text("revoked")
    async with (
        connect(tmp_path, sandbox, user={"tokenFile": "token"}) as connection,
        connection.api_client(websocket=True) as api,
    ):
        assert isinstance(api, WsApiClient)
        (tmp_path / "token").write_text(sandbox.token)
        # No container runs in the sandbox, but the server also speaks websocket for watches.
        opening = await api.request(
            "GET",
            f"{sandbox.url}{maps}?watch=true&resourceVersion={version}",
            headers={"Origin": sandbox.url},
            _preload_content=False,
        )
        async with opening as websocket:
            assert (await websocket.receive_json())["object"]["metadata"]["name"] == "a"
        with pytest.raises(aiohttp.WSServerHandshakeError, match="404") as caught:
            await client.CoreV1Api(api).connect_get_namespaced_pod_exec(
                "absent", namespace, command=["true"], stdout=True
            )
    error = caught.value
    assert sandbox.token not in repr(error) + "".join(traceback.format_exception(error))


async def test_a_configuration_is_accepted_with_its_refresh_hook(sandbox):
    tokens = ["revoked", sandbox.token]

    async def refresh(configuration):
        configuration.api_key["BearerToken"] = tokens.pop(0)

    configuration = client.Configuration(
        host=sandbox.url, ssl_ca_cert=str(sandbox.ca_cert), api_key_prefix={"BearerToken": "Bearer"}
    )
    configuration.refresh_api_key_hook = refresh
    async with Connection(Config.from_kubernetes_asyncio(configuration)) as connection:
        assert await username(connection) == "admin"


async def test_a_model_becomes_what_the_server_accepts(direct, namespace):
    moment = datetime.datetime(2030, 1, 1, 2, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    lease = client.V1Lease(
        metadata=client.V1ObjectMeta(name="a"), spec=client.V1LeaseSpec(renew_time=moment)
    )
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    stored = await post(direct, leases, to_wire(lease))
    assert stored["spec"] == {"renewTime": "2030-01-01T00:00:00.000000Z"}
    assert to_wire(client.V1ObjectMeta(generate_name="a")) == {"generateName": "a"}
    assert to_wire({"kind": "Pod"}) is None
    assert to_wire(client.Configuration()) is None


async def test_every_built_in_kind_gets_its_api_version_and_kind(direct):
    groups = [g for g in (await get(direct, "/apis"))["groups"] if "example" not in g["name"]]
    versions = ["v1", *(v["groupVersion"] for g in groups for v in g["versions"])]
    unchecked = client.Configuration()
    unchecked.client_side_validation = False
    checked = 0
    for version in versions:
        group, _, number = version.rpartition("/")
        if "." in group and not group.endswith(".k8s.io"):
            continue
        listed = await get(direct, f"/apis/{version}" if group else "/api/v1")
        for kind in {entry["kind"] for entry in listed["resources"] if "/" not in entry["name"]}:
            name = f"{number.capitalize()}{kind}"
            prefix = (group.partition(".")[0] or "core").capitalize()
            model = getattr(client, prefix + name, None) or getattr(client, name, None)
            # In a package older than the server, a part of another kind may have this name.
            if model and "kind" in model.attribute_map:
                wire = to_wire(model(local_vars_configuration=unchecked))
                assert wire == {"apiVersion": version, "kind": kind}
                checked += 1
    assert checked > 50
