"""The flags of an operator that has webhooks. Each also has the name that Gardener gives it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ctrlpy.cli.flags import comma_list, option

if TYPE_CHECKING:
    from ctrlpy.webhook import WebhookOptions

ALIASES = {
    "--webhook-mode": ["--webhook-config-mode"],
    "--webhook-url": ["--webhook-config-url"],
    "--webhook-host": ["--webhook-config-server-host"],
    "--webhook-port": ["--webhook-config-server-port"],
    "--webhook-namespace": ["--webhook-config-namespace", "$WEBHOOK_CONFIG_NAMESPACE"],
    "--webhook-service-port": ["--webhook-config-service-port"],
    "--webhook-export-dir": ["--webhook-config-cert-dir"],
}


def webhook_options() -> list[click.Option]:
    port: dict[str, Any] = {"type": click.IntRange(0, 65535), "metavar": "PORT"}
    return [
        option(
            "--disable-webhooks",
            "Neither serve nor register these.",
            metavar="NAMES",
            multiple=True,
            callback=comma_list,
        ),
        option(
            "--webhook-mode",
            "How the API server calls: service, url, or url-service (the Service's DNS name). "
            "Default: url with --webhook-url or --sandbox, else service.",
            type=click.Choice(["service", "url", "url-service"]),
            metavar="MODE",
        ),
        option("--webhook-url", "Where the API server finds us.", metavar="HOST:PORT"),
        option(
            "--webhook-host",
            "Listen here. Default: loopback in url mode, else every interface.",
            metavar="HOST",
        ),
        option("--webhook-port", "Default: the URL's, else the plugin's, else 9443.", **port),
        option(
            "--webhook-namespace",
            "Of the Service and the certificate Secrets. Default: the Pod's.",
            metavar="NAME",
        ),
        option("--webhook-name", "Of the webhook configurations.", metavar="NAME"),
        option("--webhook-service", "Default: as --webhook-name.", metavar="NAME"),
        option("--webhook-service-port", "Default: as --webhook-port.", **port),
        option(
            "--webhook-cert-dir",
            "Read tls.crt, tls.key and ca.crt from here. Default: manage certificates ourselves.",
            metavar="DIR",
        ),
        option(
            "--webhook-export-dir",
            "Keep a private copy of the self-managed certificate here.",
            metavar="DIR",
        ),
        option(
            "--webhook-register/--no-webhook-register",
            "Write the webhook configurations. Default: on.",
            default=None,
        ),
    ]


def chosen_options(values: Mapping[str, Any]) -> "WebhookOptions | None":
    given: dict[str, Any] = {
        key.removeprefix("webhook_"): Path(value) if key.endswith("_dir") else value
        for key, value in values.items()
        if key.startswith("webhook_") and value not in (None, "")
    }
    if not given:
        return None
    from ctrlpy.webhook import WebhookOptions

    return WebhookOptions(**given)
