"""etcd-druid's Etcd: a plain etcd cluster in a StatefulSet, without backups."""

from controllers.etcd.plugin import EtcdOptions, EtcdPlugin

__all__ = ["EtcdOptions", "EtcdPlugin"]
