"""AntreaInstall, the parts of OpenShift's kinds that it needs, and the fixed names."""

from datetime import datetime
from importlib.metadata import version
from typing import Annotated

from pydantic import Field

from ctrlpy import Column, Model, NoSubresource, Request, Resource

INSTALL = Request("antrea-install", "antrea-operator")
"""The one AntreaInstall that is honoured, since a cluster has one network plugin."""
NAMESPACE = "kube-system"
AGENT = "antrea-agent"
CONTROLLER = "antrea-controller"
WORKLOADS = {AGENT: "DaemonSet", CONTROLLER: "Deployment"}
CONFIG_MAP = "antrea-config"
NETWORK = "cluster"
CLUSTER_OPERATOR = "antrea"
VERSION = version("ctrlpy")


class OperatorCondition(Model):
    """One aspect of the installation's state."""

    type: str
    status: str
    last_transition_time: datetime
    reason: str | None = None
    message: str | None = None


class AntreaInstallSpec(Model):
    antrea_agent_config: str
    """The agent's configuration, as YAML."""
    antrea_cni_config: Annotated[str, Field(alias="antreaCNIConfig")]
    """The CNI configuration list, as JSON."""
    antrea_controller_config: str
    """The controller's configuration, as YAML."""
    antrea_platform: Annotated[str, Column("Platform")]
    """Either "kubernetes" or "openshift"."""
    antrea_image: str | None = None
    """The image of agent and controller. Without it, a release manifest keeps its own."""


class AntreaInstallStatus(Model):
    conditions: list[OperatorCondition] = []


@Column("Available", path='.status.conditions[?(@.type=="Available")].status')
@Column("Age", path=".metadata.creationTimestamp", type="date")
class AntreaInstall(Resource, group="operator.antrea.vmware.com", version="v1"):
    """Installs the Antrea network plugin. Only antrea-operator/antrea-install is honoured."""

    spec: AntreaInstallSpec | None = None
    status: AntreaInstallStatus = AntreaInstallStatus()

    @property
    def platform(self) -> str | None:
        return self.spec.antrea_platform if self.spec else None


class PodNetwork(Model):
    cidr: str = ""
    host_prefix: int | None = None


class NetworkSpec(Model):
    cluster_network: list[PodNetwork] = []
    service_network: list[str] = []
    network_type: str | None = None


class NetworkStatus(Model):
    cluster_network: list[PodNetwork] | None = None
    service_network: list[str] | None = None
    network_type: str | None = None
    cluster_network_mtu: Annotated[int | None, Field(alias="clusterNetworkMTU")] = None


class Network(Resource, group="config.openshift.io", version="v1", scope="Cluster"):
    spec: NetworkSpec = NetworkSpec()
    status: Annotated[NetworkStatus, NoSubresource()] = NetworkStatus()


class NetworkOperatorSpec(Model):
    disable_multi_network: bool | None = None


class NetworkOperator(
    Resource, group="operator.openshift.io", version="v1", kind="Network", scope="Cluster"
):
    spec: NetworkOperatorSpec = NetworkOperatorSpec()


class RelatedObject(Model):
    group: str
    resource: str
    name: str
    namespace: str | None = None


class OperandVersion(Model):
    name: str
    version: str


class ClusterOperatorStatus(Model):
    conditions: list[OperatorCondition] = []
    related_objects: list[RelatedObject] = []
    versions: list[OperandVersion] = []


class ClusterOperator(Resource, group="config.openshift.io", version="v1", scope="Cluster"):
    spec: dict[str, object] = {}
    status: ClusterOperatorStatus = ClusterOperatorStatus()
