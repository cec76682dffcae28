"""The files and command lines with which the node's servers start, in the rig's state folder."""

import asyncio
import json
from pathlib import Path

from checks.node.base_images import PAUSE
from checks.node.rig import BRIDGE, NODE_ADDRESS, NODE_NAME, POD_RANGE, SERVICE_RANGE, Rig
from ctrlpy.pki import Authority, KeyPair, Kubeconfig, LeafSpec

_ETCD = "http://127.0.0.1:2379"
_CLIENT = ("--kubeconfig=kubeconfig",)
_ALONE = ("--leader-elect=false", "--secure-port=0")
_VOLUME_PLUGINS = "/var/lib/volume-plugins"

SERVERS = {
    "containerd": ("--config=containerd.toml",),
    "etcd": (
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
    ),
    "kube-apiserver": (
        f"--etcd-servers={_ETCD}",
        f"--advertise-address={NODE_ADDRESS}",
        f"--bind-address={NODE_ADDRESS}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--client-ca-file=ca.crt",
        "--tls-cert-file=node.crt",
        "--tls-private-key-file=node.key",
        "--kubelet-client-certificate=node.crt",
        "--kubelet-client-key=node.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--service-account-key-file=tokens.key",
        "--service-account-signing-key-file=tokens.key",
    ),
    "kube-controller-manager": (
        *_CLIENT,
        *_ALONE,
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=tokens.key",
        f"--flex-volume-plugin-dir={_VOLUME_PLUGINS}",
    ),
    "kube-scheduler": (*_CLIENT, *_ALONE),
    "kubelet": (*_CLIENT, "--config=kubelet.json", f"--node-ip={NODE_ADDRESS}"),
    "kube-proxy": (
        *_CLIENT,
        "--proxy-mode=nftables",
        f"--cluster-cidr={POD_RANGE}",
        # Zero leaves each of these as the host has it.
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ),
    "coredns": ("-conf=Corefile",),
}
"""The arguments of each server."""


def write(rig: Rig) -> None:
    """Write all files but that of the network plugin."""
    for folder in ("home", "tmp", "cni"):
        (rig.state / folder).mkdir()
    texts = {
        "hosts": f"127.0.0.1 localhost\n{NODE_ADDRESS} {NODE_NAME}\n",
        "resolv.conf": f"nameserver {NODE_ADDRESS}\n",
        "containerd.toml": _containerd(rig),
        "kubelet.json": _kubelet(rig),
        "Corefile": _corefile(rig),
    }
    for name, text in texts.items():
        (rig.state / name).write_text(text)
    for name, content in asyncio.run(_credentials()).items():
        (rig.state / name).write_bytes(content)


def set_network_plugin(rig: Rig, configured: bool) -> None:
    """Give Pods a network, or take its configuration away. containerd notices by itself."""
    path = rig.state / "cni/10-bridge.conflist"
    if not configured:
        path.unlink(missing_ok=True)
        return
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "subnet": POD_RANGE},
    }
    path.write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))


async def _credentials() -> dict[str, bytes]:
    """One certificate serves the API, and is the identity of all servers and of the tests."""
    authority = await Authority.generate("rig-ca", algorithm="ec")
    node = await authority.issue(
        LeafSpec(
            common_name="admin",
            organizations=["system:masters"],
            usages=["server", "client"],
            sans=[NODE_ADDRESS, "10.96.0.1", "kubernetes.default.svc"],
            algorithm="ec",
        )
    )
    kubeconfig = Kubeconfig(
        cluster=NODE_NAME,
        server=f"https://{NODE_ADDRESS}:6443",
        ca_pem=authority.cert_pem,
        user="admin",
        client=node,
    )
    return {
        "ca.crt": authority.cert_pem,
        "node.crt": node.cert_pem,
        "node.key": node.key_pem,
        "tokens.key": (await KeyPair.generate(algorithm="ec")).key_pem,
        "kubeconfig": kubeconfig.to_yaml(),
    }


def _containerd(rig: Rig) -> str:
    unused = [f"snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
    disabled = [f"io.containerd.{name}" for name in (*unused, "internal.v1.opt")]
    return f"""\
version = 2
disabled_plugins = {json.dumps(disabled)}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni.bin_dir = {_quoted(rig.tools.network_plugins)}
cni.conf_dir = {_quoted(rig.state / "cni")}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.NoNewKeyring = true
"""


def _kubelet(rig: Rig) -> str:
    configuration = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(rig.state / "ca.crt")}},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        # The disk is the host's, and an image that was collected could not be pulled again.
        "evictionHard": {"nodefs.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "failSwapOn": False,
        # With this it goes on without what the kernel refuses, such as /dev/kmsg.
        "featureGates": {"KubeletInUserNamespace": True},
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "volumePluginDir": _VOLUME_PLUGINS,
    }
    return json.dumps(configuration)


def _corefile(rig: Rig) -> str:
    """It answers for the cluster, and says of any other name that it does not exist.

    Answers last 2 seconds and not kubeadm's 30, for which each new etcd member would wait.
    """
    return f"""\
cluster.local in-addr.arpa {{
    bind {NODE_ADDRESS}
    errors
    cache 30
    kubernetes {{
        kubeconfig {_quoted(rig.kubeconfig)} admin@{NODE_NAME}
        pods insecure
        ttl 2
    }}
}}
. {{
    bind {NODE_ADDRESS}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
