"""Gardener's provider-local extension: the controllers and webhooks of a seed on one machine."""

from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.plugin import ProviderLocalPlugin

__all__ = ["ProviderLocalOptions", "ProviderLocalPlugin"]
