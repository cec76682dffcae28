"""The timers of leader election, under the flags that Kubernetes' own components have."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import click

from ctrlpy.cli.flags import option
from ctrlpy.manager import LeaseTimers
from ctrlpy.model.duration import nanoseconds

_HELP = {
    "lease_duration": "How long a standby waits on an unchanged Lease.",
    "renew_deadline": "How long the leader acts without a renewal.",
    "retry_period": "The time between renewals.",
}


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
    try:
        return nanoseconds(text.strip()) / 10**9
    except ValueError as error:
        raise click.BadParameter(f"{error}, not {text!r}") from None
