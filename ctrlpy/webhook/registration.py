"""Writing the webhook configurations, and pointing CRDs at their conversion webhooks."""

from collections.abc import Iterator, Sequence
from typing import Any

from ctrlpy.api.admissionregistration_v1 import (
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
)
from ctrlpy.cache.namespaces import Namespaces
from ctrlpy.client import Client
from ctrlpy.controller.permissions import Permission
from ctrlpy.model import Request, Resource, Unstructured
from ctrlpy.telemetry.logs import get_logger
from ctrlpy.webhook import configuration
from ctrlpy.webhook.configuration import Json
from ctrlpy.webhook.declaration import kinds_of, path_of
from ctrlpy.webhook.hooks import AdmissionWebhook, ConversionWebhook, MutatingWebhook, Webhook
from ctrlpy.webhook.options import WebhookSettings

log = get_logger(__name__)

Configuration = MutatingWebhookConfiguration | ValidatingWebhookConfiguration

CRD = Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition", scope="Cluster")
_NAMESPACE = Unstructured.of("v1", "Namespace", scope="Cluster")


def configuration_kind(hook: AdmissionWebhook[Any]) -> type[Configuration]:
    mutating = isinstance(hook, MutatingWebhook)
    return MutatingWebhookConfiguration if mutating else ValidatingWebhookConfiguration


def crd_name(hook: Webhook[Any]) -> str:
    definition = kinds_of(hook)[0].definition
    return f"{definition.plural}.{definition.gvk.group}"


class Registrar:
    """Tells the API server where our webhooks are. Only the leader uses it."""

    def __init__(
        self,
        settings: WebhookSettings,
        enabled: Sequence[Webhook[Any]],
        disabled: Sequence[Webhook[Any]],
        *,
        in_sandbox: bool,
    ) -> None:
        self._settings = settings
        self._in_sandbox = in_sandbox
        self._conversions = [hook for hook in enabled if isinstance(hook, ConversionWebhook)]
        self._admissions: dict[type[Configuration], list[AdmissionWebhook[Any]]] = {}
        for hook in (*enabled, *disabled):
            if isinstance(hook, AdmissionWebhook) and hook.register:
                hooks = self._admissions.setdefault(configuration_kind(hook), [])
                hooks += [hook] if hook in enabled else []
        self._unwired: set[str] = set()

    def permissions(self) -> Iterator[Permission]:
        for kind in self._admissions:
            yield Permission.of(kind, ["apply", "delete"], names=[self._settings.name])
        if self._conversions:
            names = [crd_name(hook) for hook in self._conversions]
            yield Permission.of(CRD, ["get", "patch"], names=names)
        if self._admissions and (owner := self._owner()):
            yield Permission.of(owner[0], ["get"], names=[owner[1]])

    async def register(
        self, client: Client, bundle: bytes | None, namespaces: Namespaces, lease: Request | None
    ) -> None:
        settings = self._settings
        for kind, hooks in self._admissions.items():
            if not hooks:
                # Left behind, the entries of disabled webhooks would fail every request.
                await self._delete(client, kind)
                continue
            entries = [
                configuration.local_entry(h, settings, bundle, namespaces=namespaces, lease=lease)
                for h in hooks
            ]
            metadata = {"name": settings.name, "labels": dict(settings.labels)}
            body = {"metadata": metadata | await self._ownership(client), "webhooks": entries}
            await client.apply(kind.from_dict(body))
        for hook in self._conversions:
            await self._wire(client, hook, bundle)

    async def unregister(self, client: Client) -> None:
        for kind in self._admissions:
            await self._delete(client, kind)
        for hook in self._conversions:
            if crd := await client.live.find(CRD, crd_name(hook)):
                none = {"strategy": "None", "webhook": None}
                await client.patch(crd, {"spec": {"conversion": none}})

    async def _delete(self, client: Client, kind: type[Configuration]) -> None:
        found = await client.live.find(kind, self._settings.name)
        ours = field_manager(self._settings)
        if found and any(entry.manager == ours for entry in found.metadata.managed_fields):
            await client.delete(found)

    async def _wire(self, client: Client, hook: Webhook[Any], bundle: bytes | None) -> None:
        name = crd_name(hook)
        crd = await client.live.find(CRD, name)
        present = crd["spec"].get("conversion", {}) if crd else {}
        target = present.get("webhook", {}).get("clientConfig", {})
        address = target.get("url") or target.get("service", {}).get("path") or ""
        if crd is None or not (self._in_sandbox or address.endswith(path_of(hook))):
            if name not in self._unwired:
                hint = f"pass --install-crds, or point spec.conversion at the path {path_of(hook)}"
                log.warning("no CRD uses our conversion webhook", crd=name, hint=hint)
            self._unwired.add(name)
            return
        wanted = configuration.conversion(hook, self._settings, bundle)
        config = wanted["webhook"]["clientConfig"]
        if any(target.get(key) != value for key, value in config.items()):
            wanted["webhook"]["clientConfig"] = {"url": None, "service": None} | config
            await client.patch(crd, {"spec": {"conversion": wanted}})

    def _owner(self) -> tuple[type[Resource], str] | None:
        owner, namespace = self._settings.owner, self._settings.namespace
        if isinstance(owner, Resource):
            typed = hasattr(owner, "definition")
            kind = type(owner) if typed else Unstructured.of(owner.api_version, owner.kind)
            return kind, owner.name
        return (_NAMESPACE, namespace) if owner and namespace else None

    async def _ownership(self, client: Client) -> Json:
        if not (named := self._owner()):
            return {}
        owner = await client.live.get(*named)
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
        return {"ownerReferences": [reference | {"uid": owner.metadata.uid, "controller": True}]}


def field_manager(settings: WebhookSettings) -> str:
    return f"{settings.name[:100]}-webhooks"
