"""The processes of `ctrlpy check` in which the operator runs. The argument is a descriptor."""

import asyncio
import contextlib
import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import click

from ctrlpy.check import forks
from ctrlpy.check.messages import Launch, Refused, Started
from ctrlpy.check.places import Places
from ctrlpy.check.probe import Probe
from ctrlpy.cli import eventloop, operator
from ctrlpy.cli.commands.target import Program
from ctrlpy.cli.flags import Settings
from ctrlpy.client import Client
from ctrlpy.codegen.install import install_crds
from ctrlpy.manager import Manager
from ctrlpy.manager.manager import Part, check_part, describe
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.rest import Config
from ctrlpy.sandbox.node import stand_ins_for
from ctrlpy.telemetry.logs import configure_logging
from ctrlpy.webhook import WebhookOptions
from ctrlpy.webhook.options import given

_NOT_FOR_A_CHECK = {
    **dict.fromkeys(("kubeconfig", "context", "server"), "it runs in a sandbox of its own"),
    **dict.fromkeys(("once", "dry_run"), "the check decides when it runs"),
    "apply": "give those manifests as a step",
}
_OFTEN_IMPORTED = (
    "ctrlpy.api.apps_v1",
    "ctrlpy.manifests.yaml_reader",
    "uvloop",
    "ctrlpy.webhook.runtime",
    "ctrlpy.webhook.rotation",
    "anyio._backends._asyncio",
)


def _run(line: Connection) -> None:
    launch: Launch = line.recv()
    with open(launch.log, "wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    # Whatever else in the program looks for a cluster must find the sandbox too.
    os.environ["KUBECONFIG"] = launch.kubeconfig
    for name in ("KUBERNETES_SERVICE_HOST", *(f"CTRLPY_{n.upper()}" for n in _NOT_FOR_A_CHECK)):
        os.environ.pop(name, None)
    try:
        program = Program(launch.target)
        places = Places(program.source_folder())
        program.run(launch.flags, functools.partial(_operate, launch, line, places))
    except click.ClickException as error:
        if launch.role == "stand-ins":
            line.send(Refused(error.format_message()))
        error.show()
    except SystemExit as stop:
        print(f"The program exited: {stop.code}", file=sys.stderr)


def _operate(
    launch: Launch,
    line: Connection,
    places: Places,
    parts: Sequence[Part],
    args: Sequence[str],
    keywords: Mapping[str, Any],
) -> None:
    chosen, settings = _read_flags(parts, args, keywords)
    configure_logging(level=settings.log_level)
    # As in a Pod, the webhooks keep their address and their certificate over a restart.
    webhooks: dict[str, Any] = {"port": launch.webhook_port, "namespace": "kube-system"}
    settings = dataclasses.replace(
        settings,
        lifespan=keywords.get("lifespan"),
        webhooks=WebhookOptions(**webhooks | given(settings.webhooks or WebhookOptions())),
        leader_elect=False,
        shards=None,
    )
    config = Config.load(kubeconfig=launch.kubeconfig)
    manager = Manager(*chosen, config=config, **settings.manager_options())
    spec = describe(manager)
    spec.check()
    _require_at_home(spec)
    kinds = {each.reconciler.name: each.reconciled.scope.versions[0] for each in spec.declarations}
    started = Started(
        namespaces=settings.namespace,
        reconciled={name: (gvk.group, gvk.kind) for name, gvk in kinds.items()},
        has_webhooks=spec.webhooks is not None,
        has_fleet=spec.fleet is not None,
    )
    with asyncio.Runner(loop_factory=eventloop.new_loop) as loop:
        if launch.role == "stand-ins":
            loop.run(_install_crds(spec))
            manager = Manager(*stand_ins_for(chosen), config=config, in_sandbox=True)
        loop.run(Probe(manager, launch, line, places).run(started))


def _read_flags(
    parts: Sequence[Part], args: Sequence[str], keywords: Mapping[str, Any]
) -> tuple[list[Part], Settings]:
    if not parts:
        raise click.ClickException("ctrlpy.main needs a reconciler, a plugin or a webhook.")
    for part in parts:
        check_part(part)
    options = keywords.get("options")
    command = operator.command(parts, options)
    values = command.make_context(None, list(args), help_option_names=[]).params
    for name, why in _NOT_FOR_A_CHECK.items():
        if values[name]:
            raise click.UsageError(
                f"a checked operator takes no --{name.replace('_', '-')}: {why}."
            )
    values["sandbox"] = True
    return operator.resolve(parts, options, keywords.get("members"), **values)


def _require_at_home(spec: OperatorSpec) -> None:
    """The steps are applied at home, where a reconciler for the members would never see them."""
    for each in spec.declarations:
        if spec.fleet and spec.fleet.runs_in_members(each):
            raise click.ClickException(
                f"{each.reconciler.name} runs in every member, and a check has one cluster. "
                "Check it without --member-secrets and `members=`: it then runs in that cluster."
            )


async def _install_crds(spec: OperatorSpec) -> None:
    async with Client.connect(spec.config) as client:
        await install_crds(client, spec, stand_ins=True)
    if spec.webhooks:
        spec.webhooks.unbind()


if __name__ == "__main__":
    for module in _OFTEN_IMPORTED:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    forks.serve(Connection(int(sys.argv[1])), _run)
