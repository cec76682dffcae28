"""From an AntreaInstall's spec to the three configs that Antrea reads. No I/O."""

import ipaddress
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from controllers.antreainstall.failures import Rejected
from controllers.antreainstall.models import AntreaInstallSpec, NetworkSpec
from ctrlpy import manifests

AGENT_KEY = "antrea-agent.conf"
CNI_KEY = "antrea-cni.conflist"
CONTROLLER_KEY = "antrea-controller.conf"
PLATFORMS = ("kubernetes", "openshift")

_DEFAULT_MTU = 1450
_DOCUMENT_MARK = re.compile(r"^(---|\.\.\.)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Config:
    files: dict[str, str]
    """The text of each key of the ConfigMap."""
    image: str
    mtu: int


class _Fault(Exception):
    pass


def resolve(spec: AntreaInstallSpec | None, network: NetworkSpec | None) -> Config:
    """Fill in the defaults and validate. `network` is given on OpenShift.

    Raises `Rejected`, naming every fault found.
    """
    if spec is None:
        raise Rejected("InvalidOperatorConfig", "the AntreaInstall needs a spec")
    unfilled: list[str] = []
    invalid: list[str] = []
    if spec.antrea_platform not in PLATFORMS:
        invalid.append(f"spec.antreaPlatform must be {' or '.join(PLATFORMS)}")

    agent: dict[str, Any] = {}
    try:
        agent = _mapping(spec.antrea_agent_config, "spec.antreaAgentConfig")
        _fill_agent(agent, network)
    except _Fault as fault:
        if spec.antrea_platform in PLATFORMS or not agent:
            unfilled.append(str(fault))
    invalid += _agent_faults(agent, network)

    cni = _tidy(spec.antrea_cni_config)
    invalid += _cni_faults(cni)

    controller_text = _tidy(spec.antrea_controller_config)
    try:
        controller = _mapping(controller_text, "spec.antreaControllerConfig")
    except _Fault as fault:
        invalid.append(str(fault))
    else:
        try:
            if network:
                _fill_controller(controller, network)
        except _Fault as fault:
            unfilled.append(str(fault))
        # Antrea reads the first document only, even if that is an empty one.
        if network or _DOCUMENT_MARK.search(controller_text):
            controller_text = manifests.dump_yaml(controller)

    if unfilled or invalid:
        fill = unfilled and spec.antrea_platform in PLATFORMS
        reason = "FillConfigurationsError" if fill else "InvalidOperatorConfig"
        raise Rejected(reason, "; ".join(unfilled + invalid))
    files = {AGENT_KEY: manifests.dump_yaml(agent), CNI_KEY: cni, CONTROLLER_KEY: controller_text}
    return Config(files=files, image=(spec.antrea_image or "").strip(), mtu=agent["defaultMTU"])


def _tidy(text: str) -> str:
    """Go's JSON reader refuses a byte order mark."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _mapping(text: str, source: str) -> dict[str, Any]:
    try:
        parsed = manifests.parse_yaml(text, source=source)
    except manifests.ManifestError as error:
        raise _Fault(str(error)) from None
    if not isinstance(parsed, dict | None):
        raise _Fault(f"{source} must be a YAML mapping")
    return parsed or {}


def _fill_agent(agent: dict[str, Any], network: NetworkSpec | None) -> None:
    if agent.get("defaultMTU") is None:
        agent["defaultMTU"] = _DEFAULT_MTU
    if network is None:
        if "serviceCIDR" not in agent:
            raise _Fault('spec.antreaAgentConfig needs the key serviceCIDR, which may be ""')
    elif network.service_network and agent.get("serviceCIDR") not in network.service_network:
        agent["serviceCIDR"] = network.service_network[0]


def _agent_faults(agent: dict[str, Any], network: NetworkSpec | None) -> Iterator[str]:
    mtu = agent.get("defaultMTU", 0)
    if type(mtu) is not int or not 0 <= mtu < 2**31:
        yield "spec.antreaAgentConfig: defaultMTU must be an unquoted integer, 0 or more"
    if not isinstance(agent.get("serviceCIDR"), str | None):
        yield "spec.antreaAgentConfig: serviceCIDR must be a string"
    if network and not network.service_network:
        yield "the Network has no spec.serviceNetwork to take serviceCIDR from"


def _cni_faults(text: str) -> Iterator[str]:
    source = "spec.antreaCNIConfig"
    try:
        # The first reader enforces the limits, but would let YAML pass.
        if isinstance(manifests.parse_yaml(text, source=source), dict):
            json.loads(text)
        else:
            yield f"{source} must be a JSON object"
    except manifests.ManifestError as error:
        yield str(error)
    except json.JSONDecodeError as error:
        yield f"{source}:{error.lineno}: invalid JSON: {error.msg}"


def _fill_controller(controller: dict[str, Any], network: NetworkSpec) -> None:
    _section(controller, "featureGates")["NodeIPAM"] = True
    ipam = _section(controller, "nodeIPAM")
    ipam["enableNodeIPAM"] = True
    cidrs = ipam.get("clusterCIDRs") or []
    if not isinstance(cidrs, list) or not all(isinstance(cidr, str) for cidr in cidrs):
        raise _Fault("spec.antreaControllerConfig: nodeIPAM.clusterCIDRs must list strings")
    pods, services = network.cluster_network, network.service_network
    for family, index in _firsts([each.cidr for each in pods], "clusterNetwork").items():
        cidrs.append(pods[index].cidr)
        if pods[index].host_prefix:
            ipam[f"nodeCIDRMaskSizeIPv{family}"] = pods[index].host_prefix
    ipam["clusterCIDRs"] = list(dict.fromkeys(cidrs))
    for family, index in _firsts(services, "serviceNetwork").items():
        ipam["serviceCIDR" if family == 4 else "serviceCIDRv6"] = services[index]


def _section(controller: dict[str, Any], name: str) -> dict[str, Any]:
    if controller.get(name) is None:
        controller[name] = {}
    if not isinstance(section := controller[name], dict):
        raise _Fault(f"spec.antreaControllerConfig: {name} must be a mapping")
    return section


def _firsts(cidrs: Sequence[str], field: str) -> dict[int, int]:
    """The index of the first CIDR of each IP family."""
    firsts: dict[int, int] = {}
    for index, cidr in enumerate(cidrs):
        try:
            family = ipaddress.ip_network(cidr, strict=False).version if "/" in cidr else None
        except ValueError:
            family = None
        if family is None:
            raise _Fault(f"the Network's spec.{field} holds {cidr!r}, which is not a CIDR")
        firsts.setdefault(family, index)
    return firsts
