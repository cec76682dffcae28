"""A command that also takes aliases, Go's switches and per-controller flags, with grouped help."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import click

from ctrlpy.controller.declaration import SetupError

Sections = Mapping[str, Sequence[click.Option]]

_GO_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_CONCURRENCY = re.compile(r"--(.+)-max-concurrent-reconciles")


class Command(click.Command):
    """`sections` holds all flags by heading. `shown` picks and completes them for `--help`."""

    def __init__(
        self, sections: Sections, shown: Callable[[Sections], Sections], **settings: Any
    ) -> None:
        options = [option for section in sections.values() for option in section]
        super().__init__(None, params=[*options], **settings)
        self._sections = sections
        self._shown = shown
        self._options = {name: o for o in options for name in (*o.opts, *o.secondary_opts)}
        self._aliases: dict[str, str] = {}

    def add_aliases(self, aliases: Mapping[str, Sequence[str]]) -> None:
        for flag, others in aliases.items():
            if (option := self._options.get(flag)) is None:
                raise SetupError(f"there is no flag {flag} to give an alias to")
            if isinstance(others, str):
                raise SetupError(f"the aliases of {flag} are a list: write [{others!r}]")
            for other in others:
                if other.startswith("$"):
                    known = [option.envvar] if isinstance(option.envvar, str) else option.envvar
                    option.envvar = [*(known or ()), other[1:]]
                elif not other.startswith("--"):
                    raise SetupError(f"the alias {other!r} must be a --flag or a $VARIABLE")
                elif other in self._options or self._aliases.setdefault(other, flag) != flag:
                    raise SetupError(f"{other} cannot be an alias of {flag}: it is taken")

    def option_named(self, name: str) -> click.Option | None:
        """The option that this flag or alias sets."""
        return self._options.get(self._aliases.get(name, name))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(self._plain(ctx, iter(args))))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self._shown(self._sections).items():
            rows = [row for option in options if (row := self._row(ctx, option))]
            rows += [("-h, --help", "Show this and exit.")] if heading == "Options" else []
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=34)

    def _row(self, ctx: click.Context, option: click.Option) -> tuple[str, str] | None:
        if (row := option.get_help_record(ctx)) is None:
            return None
        # Help text is wrapped at hyphens, so flags stay in the left column.
        names = [row[0], *(alias for alias, flag in self._aliases.items() if flag in option.opts)]
        if option.envvar and not isinstance(option.envvar, str):
            names += dict.fromkeys(f"${name}" for name in option.envvar[1:])
        return ", ".join(names), row[1]

    def _plain(self, ctx: click.Context, args: Iterator[str]) -> Iterator[str]:
        for arg in args:
            written, equals, value = arg.partition("=")
            name = self._aliases.get(written, written)
            option = self._options.get(name)
            if option is None and (match := _CONCURRENCY.fullmatch(name)):
                limit = value if equals else next(args, "")
                yield f"--max-concurrent-reconciles={match[1]}={limit}"
            elif option is None or not (option.is_flag and equals):
                yield name + equals + value
            elif value.lower() not in _GO_BOOLEANS:
                message = f"{written} takes true or false, not {value!r}."
                raise click.BadOptionUsage(written, message, ctx)
            elif _GO_BOOLEANS[value.lower()]:
                yield name
            else:
                yield from option.secondary_opts[:1] if name in option.opts else option.opts[:1]
