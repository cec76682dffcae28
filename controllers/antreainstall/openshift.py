"""What OpenShift adds: two Networks to read, one to report on, and the ClusterOperator."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from controllers.antreainstall import status
from controllers.antreainstall.failures import Absent, Failure, Rejected
from controllers.antreainstall.models import (
    AGENT,
    CLUSTER_OPERATOR,
    CONTROLLER,
    NAMESPACE,
    NETWORK,
    VERSION,
    ClusterOperator,
    Network,
    NetworkOperator,
    OperandVersion,
    RelatedObject,
)
from controllers.antreainstall.rollout import Rollout, Sighting
from ctrlpy import Client, DecodeError, ObjectMeta, PatchHelper, Resource
from ctrlpy.applyset import Member

T = TypeVar("T", bound=Resource)

LAST_SEEN = "network.operator.openshift.io/last-seen-state"

_STATE_LISTS = {AGENT: "DaemonsetStates", CONTROLLER: "DeploymentStates"}


async def read_network(client: Client) -> Network:
    return await _read(client, Network, "NoClusterConfig", "InvalidClusterConfig")


async def read_network_operator(client: Client) -> NetworkOperator:
    absent = "NoClusterNetworkOperatorConfig"
    return await _read(client, NetworkOperator, absent, "InvalidOperatorConfig")


async def _read(client: Client, kind: type[T], absent: str, unreadable: str) -> T:
    try:
        found = await client.find(kind, NETWORK)
    except DecodeError as error:
        raise Rejected(unreadable, str(error)) from None
    if found is None:
        group = kind.definition.gvk.group
        raise Absent(absent, f"waiting for the Network {NETWORK!r} of {group} to be created")
    return found


async def publish_network(client: Client, network: Network, mtu: int) -> None:
    helper = PatchHelper(client, network)
    network.status.cluster_network = network.spec.cluster_network or None
    network.status.service_network = network.spec.service_network or None
    network.status.network_type = network.spec.network_type
    network.status.cluster_network_mtu = mtu or None
    await helper.patch()


async def find_cluster_operator(client: Client, *, create: bool) -> ClusterOperator | None:
    found = await client.find(ClusterOperator, CLUSTER_OPERATOR)
    if found is None and create and await client.served(ClusterOperator):
        metadata = ObjectMeta(name=CLUSTER_OPERATOR)
        return await client.create(ClusterOperator(metadata=metadata, spec={}))
    return found


async def publish_cluster_operator(
    client: Client,
    operator: ClusterOperator,
    failure: Failure | None,
    rollout: Rollout,
    members: Sequence[Member],
) -> None:
    helper = PatchHelper(client, operator, owned_conditions=status.CONDITIONS)
    status.mark(operator, failure, rollout)
    if not rollout.waiting:
        operator.status.versions = [OperandVersion(name="operator", version=VERSION)]
    if members:
        operator.status.related_objects = [
            RelatedObject(
                group=m.group, resource=m.plural, name=m.name, namespace=m.namespace or None
            )
            for m in members
        ]
    operator.metadata.annotations[LAST_SEEN] = _encode(rollout.seen)
    await helper.patch()


def last_seen(operator: ClusterOperator) -> dict[str, Sighting]:
    """An annotation that cannot be read only restarts the hang timer."""
    try:
        states = json.loads(operator.metadata.annotations[LAST_SEEN])
        return {
            name: Sighting(
                state["LastSeenStatus"],
                datetime.fromisoformat(state["LastChangeTime"]).astimezone(UTC),
            )
            for name, key in _STATE_LISTS.items()
            for state in states.get(key) or ()
            if (state["Namespace"], state["Name"]) == (NAMESPACE, name)
        }
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        return {}


def _encode(seen: Mapping[str, Sighting]) -> str:
    states: dict[str, list[object]] = {key: [] for key in _STATE_LISTS.values()}
    for name, (workload_status, since) in seen.items():
        states[_STATE_LISTS[name]].append(
            {
                "Namespace": NAMESPACE,
                "Name": name,
                "LastSeenStatus": workload_status,
                "LastChangeTime": since.isoformat().replace("+00:00", "Z"),
            }
        )
    return json.dumps(states, sort_keys=True)
