"""What programs, command lines and dashboards are written against."""

import inspect

import click
import pytest
from prometheus_client.metrics import MetricWrapperBase

from ctrlpy import Manager
from ctrlpy.cli import commands, operator
from ctrlpy.cli.offline import offline_config
from ctrlpy.manager.manager import describe, options_type
from ctrlpy.telemetry import metrics
from ctrlpy.testing import plugin
from tests.surface import ledger
from tests.surface.reference import plugins
from tests.surface.signatures import built_in_kinds, python_api


def test_names_and_signatures():
    fixtures = [
        f"pytest has the fixture {name}"
        for name, value in vars(plugin).items()
        if type(value) is type(plugin.sandbox) and not name.startswith("_")
    ]
    ledger.hold("python", [*python_api(), *fixtures])


def test_built_in_kinds():
    lines = list(built_in_kinds())
    fields = {name: set(rest) for name, *rest in map(str.split, lines)}

    def has_only_gained_fields(line):
        name, *promised = line.split()
        return name in fields and fields[name] >= set(promised)

    ledger.hold("kinds", lines, implied=has_only_gained_fields)


def flags_of(title, command):
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from flags_of(f"{title} {name}", command.get_command(None, name))
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield " ".join([title, *(each.name.upper() + "?" * (not each.required) for each in arguments)])
    for option in (each for each in command.params if isinstance(each, click.Option)):
        takes = "" if option.is_flag else " VALUE" + "..." * option.multiple
        flag = f"{title} {max(option.opts, key=len)}"
        yield from (f"{title} {name}{takes}" for name in (*option.opts, *option.secondary_opts))
        variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or ()
        yield from (f"{flag} is also ${name}" for name in variables)
        yield from (f"{flag} accepts {each}" for each in getattr(option.type, "choices", ()))
        if isinstance(option.default, str | int) and option.default:
            yield f"{flag} defaults to {option.default}"
        if option.required:
            yield f"{flag} is required"
    for alias, flag in getattr(command, "_aliases", {}).items():
        yield f"{title} {flag} is also {alias}"


def test_flags():
    options = [
        f"the option {each.name}.{name} defaults to {field.default!r}"
        for each in plugins()
        for name, field in options_type(each).model_fields.items()
        if isinstance(field.default, str | int | float)
    ]
    flags = [*flags_of("operator", operator.command(plugins())), *flags_of("ctrlpy", commands.main)]
    deployed = Manager(config=offline_config(in_cluster=True), leader_election_id="any")
    defaults = {**describe(deployed).bind_addresses, "election": bool(describe(deployed).lease)}
    in_cluster = [f"in a cluster, {name} defaults to {value}" for name, value in defaults.items()]
    ledger.hold("flags", [*flags, *options, *in_cluster])


def test_metrics():
    defined = inspect.getmembers(metrics, lambda each: isinstance(each, MetricWrapperBase))
    lines = [
        f"{each._type} {each._name}{'_total' * (each._type == 'counter')} {each._labelnames}"
        for _, each in defined
    ]
    ledger.hold("metrics", lines)


@pytest.mark.parametrize(
    ("found", "promising", "message"),
    [(["a"], "", "no longer hold:\nb"), (["a"], "1", "no longer hold:\nb"), ("abc", "", "1:\nc")],
)
def test_a_promise_is_neither_dropped_nor_made_unasked(
    found, promising, message, monkeypatch, tmp_path
):
    (tmp_path / "letters.txt").write_text("a\nb\n")
    monkeypatch.setattr(ledger, "PROMISED", tmp_path)
    monkeypatch.setenv("PROMISE", promising)
    with pytest.raises(AssertionError, match=message):
        ledger.hold("letters", found)
    assert ledger.recorded("letters") == {"a", "b"}
