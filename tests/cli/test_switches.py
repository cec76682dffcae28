"""Disabling by name, concurrency by name, aliases and the webhook flags."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from prometheus_client import REGISTRY

from ctrlpy import Flag, LeaseTimers, Manager, Options, Plugin, Reconciler
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.cli import session
from ctrlpy.cli.offline import offline_config
from ctrlpy.cli.operator import command
from ctrlpy.manager.manager import describe, runtime_of
from ctrlpy.webhook import MutatingWebhook


class Worker(Reconciler[ConfigMap]):
    concurrency = 5

    async def reconcile(self, obj):
        pass


class WorkerHealth(Worker):
    pass


class Stamp(MutatingWebhook[ConfigMap]):
    async def mutate(self, obj, request):
        pass


async def beat():
    pass


class ShopOptions(Options):
    region: str = ""


class Shop(Plugin[ShopOptions]):
    name = "shop"
    aliases = {
        "--leader-elect": ["--leader-election"],
        "--health-probe-bind-address": ["--health-bind-address"],
        "--server": ["--master"],
        "--leader-elect-resource-lock": ["--leader-election-resource-lock"],
        "--leader-election-namespace": ["$LEADER_ELECTION_NAMESPACE"],
        "--shop-region": ["$REGION"],
    }

    def setup(self, manager):
        manager.add(Worker())
        manager.add(WorkerHealth(), switch="healthcheck")
        manager.add(Stamp())
        manager.add_runnable(beat, name="heartbeat")


@pytest.fixture
def invoke(monkeypatch, tmp_path):
    """Runs the command line up to the point where a cluster would be needed."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))

    def run(*args, part=None, env=None):
        started = []
        monkeypatch.setattr(session, "run", lambda *given: started.append(given) or 0)
        result = CliRunner().invoke(command([part or Shop()]), args, env=env)
        result.parts, result.settings = started[0] if started else (None, None)
        return result

    return run


def manager_of(result):
    assert result.exit_code == 0, result.output
    return Manager(*result.parts, config=offline_config(), **result.settings.manager_options())


def test_controllers_runnables_and_webhooks_are_disabled_by_name(invoke):
    everything = manager_of(invoke("--disable-controllers="))
    assert len(runtime_of(everything).controllers) == 2
    assert [supervised.args for supervised in runtime_of(everything).leaders_runnables] == [(beat,)]
    some = manager_of(
        invoke("--disable-controllers=healthcheck,heartbeat", "--disable-webhooks", "stamp")
    )
    assert [controller.name for controller in runtime_of(some).controllers] == ["worker"]
    assert (runtime_of(some).leaders_runnables, describe(some).webhooks.served) == ([], [])


@pytest.mark.parametrize(
    "args",
    [
        ["--healthcheck-max-concurrent-reconciles=2"],
        ["--healthcheck-max-concurrent-reconciles", "2"],
        ["--max-concurrent-reconciles", "healthcheck=2"],
    ],
)
def test_concurrency_is_set_for_one_controller(invoke, args):
    manager_of(invoke(*args))
    metric = "controller_runtime_max_concurrent_reconciles"
    for name, limit in (("worker", 5), ("worker-health", 2)):
        assert REGISTRY.get_sample_value(metric, {"controller": name}) == limit


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--disable-controllers=stamp", "choose from healthcheck, heartbeat, worker"),
        ("--disable-webhooks=worker", "no admission webhook 'worker' to disable"),
        ("--heartbeat-max-concurrent-reconciles=2", "choose from healthcheck, worker"),
        ("--worker-max-concurrent-reconciles=0", "worker needs a whole number from 1 up"),
        ("--worker-max-concurrent-reconciles", "worker needs a whole number from 1 up"),
        ("--leader-election=perhaps", "--leader-election takes true or false"),
        ("--leader-election-resource-lock=endpoints", "'leases'"),
        ("--leader-elect-lease-duration=15", "a duration such as 15s, 500ms or 1m30s, not '15'"),
        ("--leader-elect-retry-period=soon", "a duration such as"),
        ("--leader-elect-retry-period=-2s", "--leader-elect-retry-period (-2s) must be above zero"),
        ("--leader-elect-retry-period=0s", "--leader-elect-retry-period (0s) must be above zero"),
        ("--leader-elect-renew-deadline=1m", "(60s), and that below --leader-elect-lease-duration"),
        ("--webhook-config-mode=pigeon", "url-service"),
        ("--webhook-config-url=http://localhost", "the URL must be like"),
    ],
)
@pytest.mark.parametrize("where", [[], ["--sandbox"]])
def test_wrong_usage_exits_2_before_anything_starts(invoke, where, flag, message):
    result = invoke(*where, flag)
    assert (result.exit_code, result.settings) == (2, None)
    assert message in result.output


def test_the_timers_of_leader_election_take_go_durations(invoke):
    result = invoke(
        *("--leader-elect-lease-duration=1h2m.5s", "--leader-elect-retry-period", "250ms"),
        env={"CTRLPY_LEADER_ELECT_RENEW_DEADLINE": "1.5m"},
    )
    wanted = LeaseTimers(lease_duration=3720.5, renew_deadline=90, retry_period=0.25)
    assert result.settings.manager_options()["lease_timers"] == wanted


def test_a_plugin_keeps_its_own_flag_or_alias_with_the_name_of_a_timer(invoke):
    class OwnOptions(Options):
        lease: Annotated[int, Flag("--leader-elect-lease-duration")] = 0
        renew: int = 0

    class Own(Plugin[OwnOptions]):
        name = "own"
        aliases = {"--own-renew": ["--leader-elect-renew-deadline"]}

        def setup(self, manager):
            manager.add(Worker())

    result = invoke(
        *("--leader-elect-lease-duration=1", "--leader-elect-renew-deadline=99"),
        "--leader-elect-retry-period=1s",
        part=Own(),
    )
    assert result.parts[0].options == OwnOptions(lease=1, renew=99)
    assert result.settings.lease_timers == LeaseTimers(retry_period=1)


async def test_the_manager_refuses_an_unknown_name():
    with pytest.raises(TypeError, match="no controller 'wroker' to disable; choose from worker"):
        await Manager(Worker(), config=offline_config(), disable_controllers=["wroker"]).run()


def test_aliases_work_as_flags_variables_and_in_go_form(invoke, tmp_path):
    kubeconfig = tmp_path / "config"
    kubeconfig.write_text(
        "{current-context: c, contexts: [{name: c, context: {cluster: c}}],"
        " clusters: [{name: c, cluster: {server: 'https://first.invalid'}}]}"
    )
    result = invoke(
        *("--leader-election=false", "--health-bind-address", ":9", f"--kubeconfig={kubeconfig}"),
        *("--master=second.invalid", "--leader-election-resource-lock=leases"),
        env={"LEADER_ELECTION_NAMESPACE": "garden", "REGION": "north"},
    )
    settings = result.settings
    assert (settings.leader_elect, settings.health_probe_bind_address) == (False, ":9")
    assert (settings.leader_election_namespace, result.parts[0].options.region) == (
        "garden",
        "north",
    )
    assert settings.load_config().server == "https://second.invalid"
    assert invoke("--leader-election").settings.leader_elect is True


def test_an_alias_must_name_a_flag_and_be_free():
    for aliases, message in (
        ({"--no": ["--x"]}, "no flag --no"),
        ({"--once": ["--apply"]}, "taken"),
    ):
        with pytest.raises(TypeError, match=message):
            command([type("Faulty", (Shop,), {"aliases": aliases})()])


def test_gardeners_webhook_flags_are_accepted(invoke):
    flags = (
        "mode=url-service server-host=127.0.0.1 server-port=10250 service-port=0 url= cert-dir=c"
    )
    result = invoke(
        *(f"--webhook-config-{flag}" for flag in flags.split()),
        env={"WEBHOOK_CONFIG_NAMESPACE": "garden"},
    )
    options = manager_of(result).webhooks.options
    assert (options.mode, options.host, options.namespace) == ("url-service", "127.0.0.1", "garden")
    assert (options.port, options.service_port, options.export_dir) == (10250, 10250, Path("c"))


def test_help_lists_the_names_and_has_webhook_flags_only_with_webhooks(invoke):
    class Plain(Plugin):
        name = "plain"

        def setup(self, manager):
            manager.add(Worker())

    text = invoke("--help").output
    for expected in ("healthcheck, heartbeat, worker", "--webhook-config-url", "--master"):
        assert expected in text
    for part in (Worker(), Plain()):
        assert "webhook" not in invoke("--help", part=part).output.lower()


def test_webhooks_are_in_force_before_apply_runs_in_a_sandbox(tmp_path):
    (tmp_path / "loose.yaml").write_text("""
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: blue}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
""")
    example = Path(__file__).parents[2] / "examples" / "webhook.py"
    args = [sys.executable, example, "--sandbox", "--once", "--apply", tmp_path]
    result = subprocess.run(args, capture_output=True, text=True)
    assert result.returncode == 1
    assert "the container web needs an image with a fixed tag" in result.stderr
