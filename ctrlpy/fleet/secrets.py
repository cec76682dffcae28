"""The provider whose members are kubeconfig Secrets."""

from collections.abc import Callable, Iterable

import anyio

from ctrlpy.api.core_v1 import Secret
from ctrlpy.cache.entry import Entry
from ctrlpy.cache.watch import WatchScope
from ctrlpy.client import Client
from ctrlpy.client.client import backend_of
from ctrlpy.controller.declaration import SetupError
from ctrlpy.fleet.provider import Member, MemberProvider
from ctrlpy.model import Labels, Selector
from ctrlpy.rest import ConfigError
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)

_KEYS = ("kubeconfig", "value")
_CLUSTER_API_TYPE = "cluster.x-k8s.io/secret"
_CLUSTER_API_LABEL = "cluster.x-k8s.io/cluster-name"


class MemberSecrets(MemberProvider):
    """Each Secret that matches `selector` is a member, with the Secret's name and labels.

    The kubeconfig is under the key `kubeconfig` or `value`. Of Cluster API's Secrets only
    `<cluster>-kubeconfig` counts, and its member has the Cluster's name.

    Args:
        namespace: Where the Secrets are. Default: the operator's own.
    """

    def __init__(self, selector: Labels, *, namespace: str | None = None) -> None:
        self._selector = Selector.parse(selector)
        self.namespace = namespace
        """Where the Secrets are, or None for the operator's namespace."""
        if not self._selector:
            raise SetupError("the selector of the member Secrets is empty, and would match all")

    async def run(self, client: Client, publish: Callable[[Iterable[Member]], None]) -> None:
        """Watch the Secrets, and publish their members after each change."""
        cluster = backend_of(client).cluster
        namespace = self.namespace or cluster.connection.config.namespace
        cache, changed = cluster.cache, True
        watch = cache.add(
            WatchScope(
                versions=(Secret.definition.gvk,), namespace=namespace, labels=self._selector
            )
        )

        def note(_change: object) -> None:
            nonlocal changed
            changed = True
            cache.state.notify()

        def is_due() -> bool:
            return changed and watch.current

        watch.handlers.append(note)
        members: dict[Entry, Member | None] = {}
        had_members = True
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch.run)
                while True:
                    await cache.state.until(is_due)
                    changed = False
                    members = {
                        entry: members[entry] if entry in members else _member(entry)
                        for entry in sorted(watch.entries(), key=lambda entry: entry.key)
                    }
                    found = list(filter(None, members.values()))
                    if had_members and not found:
                        selector = str(self._selector)
                        log.warning("no Secret is a member", namespace=namespace, selector=selector)
                    had_members = bool(found)
                    publish(found)
        finally:
            cache.remove(watch)
            watch.close()


def _member(entry: Entry) -> Member | None:
    secret = entry.decode(Secret)
    name, labels = secret.name, secret.metadata.labels
    if cluster := secret.type == _CLUSTER_API_TYPE and labels.get(_CLUSTER_API_LABEL):
        # A Cluster's authorities and its Machines' bootstrap data carry the same label.
        if name != f"{cluster}-kubeconfig":
            return None
        name = cluster
    found = [secret.data[key] for key in _KEYS if key in secret.data]
    keys = ", ".join(sorted(secret.data)) or "none"
    missing = ConfigError(
        f"the Secret {secret.key} needs the key `kubeconfig` or `value`; its keys are: {keys}"
    )
    return Member(name, found[0] if found else missing, labels=labels, source=secret)
