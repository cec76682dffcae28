from controllers.antreainstall import AntreaInstallPlugin
from controllers.clusterset import ClusterSetPlugin
from controllers.etcd import EtcdPlugin
from controllers.nestedcontrolplane import NestedControlPlanePlugin
from controllers.providerlocal import ProviderLocalPlugin


def plugins(local_options=None):
    others = ClusterSetPlugin(), EtcdPlugin(), NestedControlPlanePlugin(), AntreaInstallPlugin()
    return [*others, ProviderLocalPlugin(local_options)]
