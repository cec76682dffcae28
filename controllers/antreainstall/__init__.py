"""Antrea's AntreaInstall: install the network plugin on Kubernetes or OpenShift, and keep it so."""

from controllers.antreainstall.plugin import AntreaInstallOptions, AntreaInstallPlugin

__all__ = ["AntreaInstallOptions", "AntreaInstallPlugin"]
