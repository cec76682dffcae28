"""An operator's own flags, given as `options=`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner

import ctrlpy
from ctrlpy import Duration, Flag, Manager, Options, Plugin, Reconciler, SetupError
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.cli import commands
from ctrlpy.cli.offline import offline_config
from ctrlpy.manager.manager import describe
from ctrlpy.webhook import ValidatingWebhook
from tests.widgets import named

PROGRAM = """
import ctrlpy
from ctrlpy.api.core_v1 import ConfigMap, Secret

class Settings(ctrlpy.Options):
    secret_name: str = "plain"
    '''The Secret to read.'''

class NoteReconciler(ctrlpy.Reconciler[ConfigMap]):
    options: Settings

    def setup(self, builder):
        builder.needs(Secret, "get", names=[f"for-{self.options.secret_name}"])

    async def reconcile(self, note):
        pass

ctrlpy.main(NoteReconciler(), options=Settings)
"""


class Settings(Options):
    greeting: str = "hello"
    copies: Annotated[int, Flag("--count")] = 1


class NoteReconciler(Reconciler[ConfigMap]):
    options: Settings

    async def reconcile(self, note):
        note.data["greeting"] = self.options.greeting


class NoteWebhook(ValidatingWebhook[ConfigMap]):
    async def validate(self, note, request):
        pass


@pytest.fixture
def start(monkeypatch):
    """Calls `main` as far as building the manager, and returns its description or the exit code."""

    def build(parts, settings):
        config = offline_config(in_cluster=True)
        return describe(Manager(*parts, config=config, **settings.manager_options()))

    def call(*parts, args=(), **keywords):
        with pytest.raises(SystemExit) as stop:
            ctrlpy.main(*parts, args=args, **keywords)
        return stop.value.code

    monkeypatch.setattr("ctrlpy.cli.session.run", build)
    return call


def test_flags_and_variables_reach_reconcilers_and_webhooks(start, monkeypatch):
    monkeypatch.setenv("CTRLPY_GREETING", "hi")
    start(
        reconciler := NoteReconciler(), hook := NoteWebhook(), args=["--count=3"], options=Settings
    )
    assert reconciler.options == hook.options == Settings(greeting="hi", copies=3)


def test_an_instance_gives_the_defaults(start):
    start(part := NoteReconciler(), args=["--count=3"], options=Settings(greeting="hi", copies=2))
    assert part.options == Settings(greeting="hi", copies=3)


def test_the_lease_and_the_webhooks_keep_their_names(start):
    for keywords in ({}, {"options": Settings}):
        spec = start(NoteReconciler(), NoteWebhook(), **keywords)
        assert (spec.lease.name, spec.webhooks.settings.name) == ("note-leader-election", "note")


def test_bad_options_are_refused_with_the_reason(start, capsys):
    class Clashing(Options):
        namespace: str = ""

    assert start(NoteReconciler(), args=["--count=many"], options=Settings) == 2
    assert "--count: Input should be a valid integer" in capsys.readouterr().err
    assert start(NoteReconciler(), options=Clashing) == 1
    assert "--namespace is taken" in capsys.readouterr().err
    assert start(NoteReconciler(), options={"count": 1}) == 1
    assert "subclass of ctrlpy.Options" in capsys.readouterr().err
    with pytest.raises(SetupError, match="not dict"):
        Manager(config=offline_config(), options={})


@pytest.mark.parametrize("keywords", [{}, {"options": Settings}])
def test_a_part_keeps_options_of_its_own(start, keywords):
    class Own(NoteReconciler):
        def __init__(self):
            self.options = ["mine"]

    class OwnWebhook(NoteWebhook):
        options = property(lambda self: "computed")

    class Its(Options):
        copies: int = 0

    class OwnPlugin(Plugin[Its]):
        name = "own-plugin"

        def setup(self, manager):
            pass

    parts = Own(), OwnWebhook(), OwnPlugin(Its(copies=9))
    assert start(*parts, **keywords).parts == list(parts)
    assert [part.options for part in parts] == [["mine"], "computed", Its(copies=9)]


def test_run_and_generate_know_the_flags(tmp_path):
    Path(file := str(tmp_path / "notes.py")).write_text(PROGRAM)
    shown = CliRunner().invoke(commands.main, ["run", file, "--help"]).output
    assert "--secret-name TEXT The Secret to read. Default: plain." in " ".join(shown.split())
    deploy = ["generate", "deploy", "--image=notes:1", file, "--secret-name=db"]
    written = CliRunner().invoke(commands.main, deploy).output
    assert "for-db" in written
    assert "--secret-name=db" in written


async def test_operate_takes_them(operate, client, namespace):
    operator = await operate(NoteReconciler(), options=Settings(greeting="hi"), manual=True)
    await operator.reconcile(await client.create(named(ConfigMap, "a", namespace)))
    assert (await client.get(ConfigMap, "a", namespace)).data == {"greeting": "hi"}


def test_durations_are_written_as_in_go(start, capsys):
    class Timing(Options):
        every: Duration = Duration("5m")
        grace: Duration = Duration("1s")
        keep: timedelta = timedelta(0)
        steps: list[timedelta] = []

    args = ["--every=90s", "--keep=720h", "--steps=PT1H,5m"]
    start(part := NoteReconciler(), args=args, options=Timing(grace="60s"))
    assert (str(part.options.every), str(part.options.grace)) == ("90s", "60s")
    assert part.options.keep == timedelta(days=30)
    assert part.options.steps == [timedelta(hours=1), timedelta(minutes=5)]
    assert start(NoteReconciler(), args=["--every=90"], options=Timing) == 2
    assert "--every: write a duration such as" in capsys.readouterr().err
    assert start(NoteReconciler(), args=["--keep=soon"], options=Timing) == 2
