"""Admission and conversion webhooks, with their certificates and their registration."""

from ctrlpy.webhook.hooks import (
    Admission,
    ConversionWebhook,
    Denied,
    MutatingWebhook,
    ValidatingWebhook,
    WebhookBuilder,
)
from ctrlpy.webhook.options import WebhookOptions
from ctrlpy.webhook.webhooks import Webhooks

__all__ = [
    "Admission",
    "ConversionWebhook",
    "Denied",
    "MutatingWebhook",
    "ValidatingWebhook",
    "WebhookBuilder",
    "WebhookOptions",
    "Webhooks",
]
