# mypy: disable-error-code="import-not-found, untyped-decorator"
"""The benchmark's two operators on kopf, which lives in an environment of its own."""

import os
from datetime import UTC, datetime
from typing import Any

import kopf

_EXPECTED_PODS = int(os.environ.get("EXPECTED_PODS", 0))
_images: dict[str, str] = {}


@kopf.on.login()
def login(**details: Any) -> Any:
    return kopf.login_with_kubeconfig(**details)


@kopf.on.startup()
def configure(settings: Any, **_: Any) -> None:
    settings.queueing.worker_limit = int(os.environ["WORKERS"])
    # By default a worker keeps its place for 5 s after its object's last event.
    settings.queueing.idle_timeout = 0.001
    # The other two post no Events either.
    settings.posting.enabled = False


if _EXPECTED_PODS:

    @kopf.on.event("", "v1", "pods")
    async def read_pod(name: str, spec: Any, **_: Any) -> None:
        _images[name] = spec["containers"][0]["image"]
        if len(_images) >= _EXPECTED_PODS:
            print("all read", flush=True)

else:
    from kubernetes_asyncio import client, config

    @kopf.on.startup()
    async def connect(memo: Any, **_: Any) -> None:
        await config.load_kube_config()
        memo.core = client.CoreV1Api()

    @kopf.on.create("example.com", "v1", "widgets")
    @kopf.on.update("example.com", "v1", "widgets", field="spec")
    async def sync_widget(
        name: str, namespace: Any, body: Any, old: Any, patch: Any, memo: Any, **_: Any
    ) -> None:
        child = {"metadata": {"name": name}, "data": body.spec["data"]}
        if old is None:
            kopf.adopt(child)
            await memo.core.create_namespaced_config_map(namespace, child)
        else:
            await memo.core.patch_namespaced_config_map(name, namespace, child)
        generation = body.meta["generation"]
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        fresh = {"type": "Ready", "status": "True", "reason": "Synced", "lastTransitionTime": now}
        ready = next(iter(body.status.get("conditions", ())), fresh)
        patch.status["observedGeneration"] = generation
        patch.status["conditions"] = [ready | {"message": "", "observedGeneration": generation}]
