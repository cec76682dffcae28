"""The timers of leader election, under the flags that Kubernetes' own components have."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import click

from ctrlpy.cli.flags import option
from ctrlpy.manager import LeaseTimers

_HELP = {
    "lease_duration": "How long a standby waits on an unchanged Lease.",
    "renew_deadline": "How long the leader acts without a renewal.",
    "retry_period": "The time between renewals.",
}
# Go takes both the micro sign and the Greek letter mu.
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3}
_SECONDS |= {"s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"


def lease_options(*, taken: Collection[str]) -> list[click.Option]:
    """A name that is `taken` by a plugin's flag or alias keeps the plugin's meaning."""
    return [
        option(
            _flag(timer),
            f"{_HELP[timer]} Default: {default:g}s.",
            metavar="DURATION",
            callback=_seconds,
        )
        for timer, default in asdict(LeaseTimers()).items()
        if _flag(timer) not in taken
    ]


def chosen_timers(values: Mapping[str, Any]) -> LeaseTimers | None:
    given = {t: s for t in _HELP if (s := values.get(f"leader_elect_{t}")) is not None}
    try:
        return LeaseTimers(**given) if given else None
    except ValueError:
        timers = asdict(LeaseTimers()) | given
        lease, renew, retry = (f"{_flag(timer)} ({timers[timer]:g}s)" for timer in _HELP)
        raise click.UsageError(
            f"{retry} must be above zero and below {renew}, and that below {lease}, "
            "which must fit in a Lease (68 years)."
        ) from None


def _flag(timer: str) -> str:
    return f"--leader-elect-{timer.replace('_', '-')}"


def _seconds(_context: object, _param: object, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(rf"\+?(?:{_TERM})+", text.strip()):
        raise click.BadParameter(f"write a duration such as 15s, 500ms or 1m30s, not {text!r}")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
