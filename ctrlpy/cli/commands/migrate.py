"""`ctrlpy migrate`."""

from pathlib import Path

import click

from ctrlpy.cli.commands.cluster import cluster_options, reported


@click.command()
@click.argument("kind")
@cluster_options
def migrate(kind: str, kubeconfig: Path | None, context: str | None) -> None:
    """Rewrite every object of KIND in its storage version, then trim status.storedVersions.

    KIND is a custom kind as kubectl takes it, such as Widget or widgets.example.com. It is safe to
    interrupt this and to repeat it. If one object fails, nothing is trimmed.
    """
    import asyncio

    from ctrlpy.client import Client
    from ctrlpy.codegen import CodegenError
    from ctrlpy.codegen.fetching import crd_of_kind
    from ctrlpy.migration import storage
    from ctrlpy.rest import Config

    def report(done: int, total: int) -> None:
        click.echo(f"{done} of {total} objects", err=True)

    async def run(config: Config) -> None:
        async with Client.connect(config) as client:
            name = await crd_of_kind(client, kind)
            click.echo(f"Migrating {name} on {config.server}", err=True)
            outcome = await storage.migrate(client, name, report)
        trimmed = ", ".join(outcome.trimmed)
        click.echo(
            f"All {name} are stored as {outcome.storage}."
            + f" Removed {trimmed} from status.storedVersions." * bool(trimmed)
        )

    with reported(CodegenError, storage.MigrationError):
        asyncio.run(run(Config.load(kubeconfig=kubeconfig, context=context)))
