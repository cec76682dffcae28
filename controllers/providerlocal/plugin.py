"""The plugin: which controllers and webhooks run, and on which kinds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controllers.providerlocal import controlplane, heartbeat, kinds, startup, webhooks, worker
from controllers.providerlocal.addons import SeedAddOnReconciler, ShootAddOnReconciler
from controllers.providerlocal.backup.bucket import BackupBucketReconciler
from controllers.providerlocal.backup.entry import BackupEntryReconciler
from controllers.providerlocal.backup.folder import BackupFolder
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.dns.ingress import IngressReconciler
from controllers.providerlocal.dns.record import DNSRecordReconciler
from controllers.providerlocal.healthcheck import HealthReconciler
from controllers.providerlocal.loadbalancers import ServiceReconciler
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.networkpolicies import (
    InfrastructureReconciler,
    NetworkPolicyReconciler,
)
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.osconfig import OperatingSystemConfigReconciler
from controllers.providerlocal.resourcemanager import ResourceManagerStandIn
from ctrlpy import Manager, Plugin, Reconciler

_BACKUP_FOLDER = Path("dev/local-backupbuckets")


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
        controlplane.ControlPlane,
        worker.Worker,
        *worker.MACHINE_KINDS,
    )
    aliases = {
        "--server": ["--master"],
        "--leader-elect": ["--leader-election"],
        "--leader-elect-resource-lock": ["--leader-election-resource-lock"],
        "--leader-election-namespace": ["$LEADER_ELECTION_NAMESPACE"],
        "--health-probe-bind-address": ["--health-bind-address"],
    }

    def setup(self, manager: Manager) -> None:
        options = self.options
        self._add_backups(manager)
        manager.add(DNSRecordReconciler(options))
        manager.add(IngressReconciler())
        manager.add(InfrastructureReconciler(options))
        manager.add(NetworkPolicyReconciler())
        manager.add(ServiceReconciler(options))
        manager.add(OperatingSystemConfigReconciler(options))
        manager.add(SeedAddOnReconciler(options))
        manager.add(ShootAddOnReconciler(options))
        shoot_webhooks = webhooks.add_to(manager)
        controlplane.add_to(manager, options, shoot_webhooks)
        worker.add_to(manager, options)
        manager.add(HealthReconciler())
        startup.add_to(manager, options)
        heartbeat.add_to(manager, options)

    def stand_ins(self) -> Sequence[Reconciler[Any]]:
        return [ResourceManagerStandIn(), worker.MachineControllerStandIn()]

    def _add_backups(self, manager: Manager) -> None:
        default = None if manager.in_sandbox else _BACKUP_FOLDER
        folder = BackupFolder(self.options.backup_dir or default, dry_run=manager.client.dry_run)
        manager.add_runnable(folder.keep, leader_only=False)
        manager.add(BackupBucketReconciler(self.options, folder))
        manager.add(BackupEntryReconciler(self.options, folder))
