"""The `ctrlpy` command.

So that `--help` is quick, its modules import the rest of ctrlpy only inside functions.
"""

import importlib

import click

# Where each subcommand is, and its line in the help, which must not cost an import.
_COMMANDS = {
    "init": ("commands.init", "Create a project with one kind, its reconciler and a test."),
    "run": ("commands.run", "Run an operator, and with --reload again after each edit."),
    "check": ("commands.check", "Find the bugs that show after a crash or an unusual history."),
    "sandbox": ("commands.sandbox", "Run a throwaway local control plane."),
    "generate": ("commands.generate", "Write CRDs, deployment manifests or models."),
    "migrate": ("commands.migrate", "Rewrite a kind's objects in its storage version."),
    "status": ("inspecting", "Show a running operator's controllers and failing objects."),
    "explain": ("inspecting", "Show why an object was reconciled, and what was written."),
}


class _Commands(click.Group):
    """Imports a subcommand only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"ctrlpy.cli.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    "ctrlpy",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ctrlpy", message="ctrlpy %(version)s")
def main() -> None:
    """Create, run and ship Kubernetes operators."""
