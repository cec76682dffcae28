"""The ControlPlane kind."""

from typing import Annotated, Any

from controllers.providerlocal.extensions import GROUP, VERSION, ExtensionObject
from controllers.providerlocal.kinds import RegionalSpec
from ctrlpy import Column


class ControlPlaneSpec(RegionalSpec):
    purpose: Annotated[str | None, Column("Purpose")] = None
    """Either "normal", the default, or "exposure"."""
    infrastructure_provider_status: dict[str, Any] | None = None


class ControlPlane(ExtensionObject, group=GROUP, version=VERSION, short_names=["cp"]):
    """The provider's share of a shoot's control plane."""

    spec: ControlPlaneSpec
