"""The plugin's settings, under the flag names of Gardener's provider-local."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ctrlpy import Flag, Options

_Address = Annotated[str, AfterValidator(lambda text: text and str(ip_address(text)))]


class ProviderLocalOptions(Options):
    ignore_operation_annotation: Annotated[bool, Flag("--ignore-operation-annotation")] = False
    """Also reconcile an extension object when its spec changes, without an annotation."""
    gardener_version: Annotated[str, Flag("--gardener-version")] = ""
    """Accepted because Gardener's charts pass it. It has no effect."""

    backup_dir: Annotated[Path | None, Flag("--backupbucket-local-dir")] = None
    """Holds the buckets. Default: dev/local-backupbuckets; in a sandbox, a temporary folder."""
    backup_mount_path: Annotated[str, Flag("--backupbucket-container-mount-path")] = (
        "/etc/gardener/local-backupbuckets"
    )
    """Where the seed's nodes see that folder."""

    write_hosts_file: Annotated[bool, Flag("--dnsrecord-write-to-hosts-file")] = False
    """Keep the DNS records in a section of the hosts file."""
    hosts_file: Annotated[Path, Flag("--dnsrecord-hosts-file")] = Path("/etc/hosts")
    """The hosts file."""

    host_ip: Annotated[_Address, Flag("--service-host-ip")] = ""
    """The IP of load balancers. Default: this machine's first IPv4 address outside loopback."""
    zone_0_ip: Annotated[_Address, Flag("--service-zone-0-ip")] = ""
    """The IP of zone 0's load balancer. Default: the host IP."""
    zone_1_ip: Annotated[_Address, Flag("--service-zone-1-ip")] = ""
    """The IP of zone 1's load balancer. Default: the host IP."""
    zone_2_ip: Annotated[_Address, Flag("--service-zone-2-ip")] = ""
    """The IP of zone 2's load balancer. Default: the host IP."""
    apiserver_sni: Annotated[bool, Flag("--service-apiserver-sni-enabled")] = True
    """API servers are reached through Istio, not through load balancers of their own."""

    worker_deploy_crds: Annotated[bool, Flag("--worker-deploy-crds")] = True
    """Install the CRDs of the machine-controller-manager at start."""

    heartbeat_namespace: Annotated[str, Flag("--heartbeat-namespace")] = Field(
        default_factory=lambda: os.environ.get("LEADER_ELECTION_NAMESPACE", "")
    )
    """Where the heartbeat Lease is: $LEADER_ELECTION_NAMESPACE, else the Pod's or the context's."""
    heartbeat_seconds: Annotated[int, Flag("--heartbeat-renew-interval-seconds"), Field(gt=0)] = 30
    """How often the heartbeat is renewed."""
