"""Runs the reference controllers: `python -m controllers.main --help`."""

import ctrlpy
from controllers.antreainstall import AntreaInstallPlugin
from controllers.clusterset import ClusterSetPlugin
from controllers.etcd import EtcdPlugin
from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.providerlocal import ProviderLocalPlugin

if __name__ == "__main__":
    ctrlpy.main(
        ClusterSetPlugin(),
        EtcdPlugin(),
        NestedControlPlanePlugin(),
        AntreaInstallPlugin(),
        ProviderLocalPlugin(),
    )
