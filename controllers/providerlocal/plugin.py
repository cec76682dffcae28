"""The plugin: which controllers and webhooks run, and on which kinds."""

from controllers.providerlocal import kinds
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.options import ProviderLocalOptions
from ctrlpy import Plugin


class ProviderLocalPlugin(Plugin[ProviderLocalOptions]):
    name = "provider-local"
    opt_in = True
    defines = (
        Cluster,
        ManagedResource,
        kinds.BackupBucket,
        kinds.BackupEntry,
        kinds.DNSRecord,
        kinds.Extension,
        kinds.Infrastructure,
        kinds.OperatingSystemConfig,
    )
