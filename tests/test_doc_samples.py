"""Every Python block of the manual runs against the sandbox, and every branch in it is taken.

A page's blocks run in order, in one module. `test_…` functions in them are run, and so is a main
guard, with `--help`. If that is not enough, the page needs a `@context` below: before its `yield`
it provides the names that the fragments assume, and after it, it calls what they define.
"""

import ast
import contextlib
import functools
import inspect
import json
import re
import sys
import types
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import pytest

import ctrlpy
from ctrlpy import Model, Reconciler, Resource, conditions, finalizers, owners
from ctrlpy.api.apps_v1 import Deployment, StatefulSet
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Pod, Secret, Service
from ctrlpy.codegen import crd_for
from ctrlpy.sandbox import Sandbox
from ctrlpy.testing import FaultProxy, SandboxMembers, check_operator, eventually
from ctrlpy.webhook import ConversionWebhook
from examples.widget import Widget, WidgetReconciler, WidgetSpec
from tests.check.scenarios import Table
from tests.pages import PAGES, ROOT, blocks
from tests.widgets import named

CONTEXTS = {}
ON_A_NODE = ROOT / "docs/pods.md"
"""Its samples need containers, so tests/e2e/test_pods_api.py runs them."""
POD = {"containers": [{"name": "main", "image": "web:1"}]}
WORKLOAD = {
    "selector": {"matchLabels": {"app": "web"}},
    "template": {"metadata": {"labels": {"app": "web"}}, "spec": POD},
}


class Samples:
    """A page's module, as `names`, with the fixtures of the test as attributes."""

    def __init__(self, page, monkeypatch, **fixtures):
        vars(self).update(fixtures)
        self.page, self.fixtures, self.monkeypatch = page, fixtures, monkeypatch
        self.not_run = set()
        self.before = {}
        """Async functions to run before each block that contains their key."""
        self.names = types.ModuleType("sample")
        # A page may assume ctrlpy's own names, and the operator of the README.
        self.give(**{name: getattr(ctrlpy, name) for name in ctrlpy.__all__}, ctrlpy=ctrlpy)
        self.give(Widget=Widget, WidgetReconciler=WidgetReconciler, ConfigMap=ConfigMap)
        self.give(Secret=Secret, _ran=self.not_run.discard, **fixtures)
        monkeypatch.setitem(sys.modules, "sample", self.names)
        monkeypatch.setitem(sys.modules, "widget", sys.modules[Widget.__module__])

    def give(self, /, **names):
        vars(self.names).update(names)

    async def run(self):
        for language, line, text in blocks(self.page):
            if language == "python":
                for prepare in (each for key, each in self.before.items() if key in text):
                    await prepare()
                await self._run_block(line, text)

    async def _run_block(self, line, text):
        tree = ast.parse("\n" * (line - 1) + text, self.page)
        tests = [node.name for node in tree.body if getattr(node, "name", "").startswith("test_")]
        if file := re.match(r"# (\w+)\.py\n", text):
            self.monkeypatch.setitem(sys.modules, file[1], self.names)
        ends = contextlib.nullcontext()
        if ast.unparse(last := tree.body[-1]).startswith("if __name__ == '__main__':"):
            last.test = ast.Constant(True)
            self.monkeypatch.setattr(sys, "argv", ["sample", "--help"])
            ends = pytest.raises(SystemExit, match=r"^0$")
        self._mark_branches(tree)
        code = compile(tree, self.page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with ends:
            await awaited(eval(code, vars(self.names)))
        for name in tests:
            await self._run_test(getattr(self.names, name))

    def _mark_branches(self, tree):
        for node in list(ast.walk(tree)):
            for field in ("body", "orelse", "finalbody"):
                body = getattr(node, field, None)
                if body and isinstance(body, list) and not isinstance(node, ast.ClassDef):
                    self.not_run.add(line := body[0].lineno)
                    mark = ast.Expr(
                        ast.Call(ast.Name("_ran", ast.Load()), [ast.Constant(line)], [])
                    )
                    # A docstring must stay first.
                    is_docstring = isinstance(getattr(body[0], "value", None), ast.Constant)
                    body.insert(int(is_docstring), ast.copy_location(mark, body[0]))
        ast.fix_missing_locations(tree)

    async def _run_test(self, test):
        namespace = self.sandbox.create_namespace()
        operate = functools.partial(self.operate, namespaces=[namespace])
        fixtures = self.fixtures | {"namespace": namespace, "operate": operate}
        await awaited(test(**{name: fixtures[name] for name in inspect.signature(test).parameters}))

    async def create(self, kind, name="a", **fields):
        return await self.client.create(named(kind, name, self.namespace, **fields))

    async def inside_a_reconciler(self):
        """Provide `self` and `builder`, and return an App, which is given as `app` too."""
        give = self.give

        class AppReconciler(Reconciler[App]):
            def setup(self, builder):
                give(self=self, builder=builder)

            reconcile = do_nothing

        await self.operate(AppReconciler(), manual=True)
        give(App=App, app=(app := await self.create(App, spec=AppSpec())))
        return app


async def do_nothing(*_):
    pass


def write(path, text):
    Path(path).parent.mkdir(parents=True)
    Path(path).write_text(text)


async def awaited(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture
def samples_of(monkeypatch, tmp_path, sandbox, namespace, client, operate, recorder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    fixtures = {"sandbox": sandbox, "namespace": namespace, "client": client, "operate": operate}
    return lambda page: Samples(page, monkeypatch, recorder=recorder, **fixtures)


async def check(samples):
    page = samples.page
    async with CONTEXTS[page](samples) if page in CONTEXTS else contextlib.nullcontext():
        await samples.run()
    never = [f"{page}:{line}" for line in sorted(samples.not_run)]
    assert not never, f"never ran; call it in the page's @context in {__file__}: {never}"


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page != ON_A_NODE and any(language == "python" for language, _, _ in blocks(page))
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
async def test_every_sample_runs(page, samples_of):
    await check(samples_of(page))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("await client.fetch(Secret)", AttributeError, "fetch"),
        ("print(unheard_of)", NameError, "unheard_of"),
        ("def f():\n    client.fetch()", AssertionError, r"never ran.*page\.md:3"),
        ("if not client:\n    client.fetch()", AssertionError, r"never ran.*page\.md:3"),
        ("def test_it(client):\n    client.fetch()", AttributeError, "fetch"),
    ],
)
async def test_a_wrong_or_idle_sample_fails(text, error, message, samples_of, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```python\n{text}\n```\n")
    with pytest.raises(error, match=message):
        await check(samples_of(page))


def context(page):
    def register(function):
        CONTEXTS[ROOT / page] = contextlib.asynccontextmanager(function)

    return register


class AppSpec(Model):
    image: str = "web:1"
    config: str = "debug: true"
    selector: dict[str, str] = {"app": "web"}


class App(Resource, group="samples.example.com", version="v1"):
    spec: AppSpec


@pytest.fixture(scope="module", autouse=True)
def early_crd(sandbox, tmp_path_factory):
    """The server delays each creation by 2 s while the kind's CRD is new."""
    file = tmp_path_factory.mktemp("crd") / "app.json"
    file.write_text(json.dumps(crd_for(App).to_dict()))
    sandbox.kubectl("apply", "-f", str(file))


def widget_in(namespace=""):
    return named(Widget, "a", namespace, spec=WidgetSpec(data={"k": "v"}))


@context("README.md")
async def readme(page):
    yield
    operator = await page.operate(page.names.WidgetReconciler(), manual=True)
    await operator.reconcile(await page.client.create(widget_in(page.namespace)))
    assert (await page.client.get(ConfigMap, "a", page.namespace)).data == {"k": "v"}


@context("docs/client.md")
async def client_page(page):
    yield
    await page.names.protect(page.client, await page.create(Secret))
    assert finalizers.has(await page.client.get(Secret, "a", page.namespace), "example.com/in-use")


@context("docs/outside-systems.md")
async def outside_systems_page(page):
    class Broker:
        down = True

        def connect(self):
            return contextlib.nullcontext(self)

        async def declare_queue(self, name):
            if self.down:
                raise ConnectionError

        async def back_up(self, name):
            pass

        async def alarms(self, name):
            yield

        def ensure_bucket(self, name):
            return f"s3://{name}"

    page.give(broker=(broker := Broker()), storage=broker)
    yield
    names = page.names
    queues = await page.operate(names.QueueReconciler(), manual=True)
    widget = await page.client.create(widget_in(page.namespace))
    with pytest.raises(ctrlpy.RetryError):
        await queues.reconcile(widget)
    broker.down = False
    await queues.reconcile(widget)
    await (await page.operate(names.BucketReconciler(), names.MonitoredReconciler())).settle()
    assert (await page.client.get(Secret, *widget.key)).data == {"url": b"s3://a"}
    stored = await page.client.get(Widget, *widget.key)
    assert all(conditions.is_true(stored, each) for each in ("Ready", "BackedUp"))


@context("docs/conditions.md")
async def conditions_page(page):
    class CodedCondition(Model):
        type: str
        status: str
        reason: str = ""
        message: str = ""
        last_transition_time: datetime | None = None
        codes: list[str] = []

    class WorkerStatus(Model):
        conditions: list[CodedCondition] = []

    class Worker(Resource, group="samples.example.com", version="v1"):
        status: WorkerStatus = WorkerStatus()

    stateful_set = await page.create(
        StatefulSet, spec=StatefulSet.from_dict({"spec": WORKLOAD}).spec
    )
    page.give(widget=widget_in(), worker=Worker(), db=widget_in(), stateful_set=stateful_set)
    members = StatefulSet.from_dict(
        {
            "metadata": {"name": "db"},
            "spec": {"updateStrategy": {"type": "OnDelete"}},
            "status": {"observedGeneration": 1, "updateRevision": "new"},
        }
    )
    pod = await page.create(Pod, "db-0", spec=Pod.from_dict({"spec": POD}).spec)
    page.give(members=members, pods=[pod])
    yield
    assert await page.client.find(Pod, "db-0", page.namespace) is None
    assert conditions.get(page.names.db, "Ready").reason == "RollingOut"


@context("docs/credentials.md")
async def credentials_page(page):
    # A Pod on no node has an empty log, and the server asks no kubelet for it.
    pod = Pod.from_dict({"metadata": {"name": "web-0", "namespace": "default"}, "spec": POD})
    await page.client.create(pod)
    page.give(data=page.sandbox.kubeconfig.read_bytes())
    try:
        yield
    finally:
        await page.client.delete(pod)


@context("docs/debugging.md")
async def debugging_page(page):
    published = []

    async def publish(record):
        published.append(record)

    page.give(self=page, dns_provider=types.SimpleNamespace(publish=publish), record="a")
    yield
    assert published == ["a"]


@context("docs/from-controller-runtime.md")
async def from_controller_runtime_page(page):
    yield
    operator = await page.operate(page.names.WidgetReconciler(), manual=True)
    widget = widget_in(page.namespace)
    widget.metadata.finalizers = ["example.com/cleanup"]
    widget.spec.data["old"] = "x"
    widget = await page.client.create(widget)
    config = named(ConfigMap, "a", data=widget.spec.data)
    await page.client.with_field_manager("manager").create(config, owner=widget)
    await operator.reconcile(widget)

    await operator.reconcile(await page.client.patch(widget, {"spec": {"data": {"old": None}}}))
    assert (await page.client.get(ConfigMap, "a", page.namespace)).data == {"k": "v"}
    await page.client.delete(widget)
    await operator.reconcile(widget)
    assert not await page.client.find(Widget, "a", page.namespace)


@context("docs/from-kopf.md")
async def from_kopf_page(page):
    calls = []

    async def record(_volume, **sizes):
        calls.append(sizes)

    page.give(storage=types.SimpleNamespace(resize=record, allocate=record, format=record))
    page.monkeypatch.setitem(sys.modules, "handlers", types.ModuleType("handlers"))
    yield
    volume = page.names.Volume(spec=page.names.VolumeSpec(size=2))
    for _ in range(3):
        await page.names.ResizeReconciler().reconcile(volume)
        await page.names.ProvisionReconciler().reconcile(volume)
    assert (calls, volume.status.steps) == (
        [{"old": None, "new": 2}, {}, {}],
        ["allocate", "format"],
    )

    operator = await page.operate(page.names.WidgetReconciler(), manual=True)
    widget = widget_in(page.namespace)
    widget.metadata.finalizers = ["kopf.zalando.org/KopfFinalizerMarker"]
    widget.metadata.annotations = {"kopf.zalando.org/last-handled-configuration": "{}", "a": "b"}
    widget = await page.client.create(widget)
    await operator.reconcile(widget)

    await page.names.forget_kopf(page.client)
    assert (await page.client.get(Widget, "a", page.namespace)).metadata.annotations == {"a": "b"}
    await page.client.delete(widget)
    await operator.reconcile(widget)
    assert not await page.client.find(Widget, "a", page.namespace)


@context("docs/manifests.md")
async def manifests_page(page):
    config = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {image: '{{ image }}'}}"
    write("deploy/a.yaml", config)
    write("templates/a.yaml.j2", config)
    app = await page.inside_a_reconciler()
    yield
    await page.names.reconcile(page.names.self, app)
    assert (await page.client.get(ConfigMap, "a", page.namespace)).data == {"image": "web:1"}


@context("docs/operating.md")
async def operating_page(page):
    await page.inside_a_reconciler()
    manager = ctrlpy.Manager(config=ctrlpy.Config.load())
    page.give(
        manager=manager, collect_garbage=do_nothing, serve_status=do_nothing, Callable=Callable
    )
    page.give(widget=widget_in(page.namespace))
    yield
    missed = []

    class Following(page.names.WidgetReconciler):
        async def missing(self, request):
            missed.append(request)

        reconcile = do_nothing

    await page.client.apply(named(Namespace, "fleet"))
    kubeconfig = {"kubeconfig": page.sandbox.kubeconfig.read_bytes()}
    await page.client.apply(named(Secret, "edge", "fleet", data=kubeconfig))
    config = await page.create(ConfigMap)
    await page.operate(Following(), least_privilege=True)
    await eventually(lambda: config.key in missed)


@context("docs/fleet.md")
async def fleet_page(page):
    async def fetch_kubeconfigs():
        return {"edge": page.sandbox.kubeconfig.read_text()}

    async with contextlib.AsyncExitStack() as stack:
        # The shared sandbox plays the member, which saves starting another.
        members = SandboxMembers(page.client, page.namespace, [page.sandbox], stack)
        page.give(members=members, eventually=eventually, fetch_kubeconfigs=fetch_kubeconfigs)
        yield
        counter = page.names.Counter()
        await page.operate(counter, members=page.names.Inventory())
        await eventually(lambda: ("edge", ctrlpy.Request("a", page.namespace)) in counter.passes)


@context("docs/ownership.md")
async def ownership_page(page):
    app = await page.inside_a_reconciler()
    refs = ctrlpy.RefManager(page.client, app, selector=app.spec.selector)
    workload = StatefulSet.from_dict({"metadata": {"name": "web"}, "spec": WORKLOAD})
    page.give(data={"k": "v"}, secret=await page.create(Secret), refs=refs, workload=workload)
    page.give(Service=Service, StatefulSet=StatefulSet)
    await page.create(ConfigMap, "orphan", labels=app.spec.selector)
    yield
    await page.names.reconcile(page.names.self, app)
    assert owners.is_controlled_by(await page.client.get(ConfigMap, "orphan", page.namespace), app)


@context("docs/pki.md")
async def pki_page(page):
    page.give(stored={}, host="127.0.0.1")
    yield


@context("docs/plugins.md")
async def plugins_page(page):
    yield
    await page.operate(page.names.BackupPlugin(), manual=True)
    await page.operate(reconciler := page.names.BackupReconciler(page.names.BackupOptions()))
    await reconciler.reconcile(page.names.Backup(spec=page.names.BackupSpec(source="db")))
    await page.operate(pruner := page.names.PruneReconciler(), options=page.names.BackupOptions)
    await pruner.reconcile(page.names.Backup(spec=page.names.BackupSpec(source="db")))


@context("docs/reconcilers.md")
async def reconcilers_page(page):
    await page.inside_a_reconciler()
    yield
    operator = await page.operate(page.names.AccountReconciler(), least_privilege=True)
    await page.create(page.names.Account, spec=page.names.AccountSpec(password_secret="a"))
    await operator.settle(quiet=0)
    await page.create(Secret)
    await operator.settle(quiet=0)


@context("docs/sandbox.md")
async def sandbox_page(page):
    # The sample gets the tests' own sandbox: a second one would take seconds to start.
    def running(*args, **options):
        inspect.signature(Sandbox).bind(*args, **options)
        return contextlib.nullcontext(page.sandbox)

    page.monkeypatch.setattr("ctrlpy.sandbox.Sandbox", running)
    await page.create(Pod, spec=Pod.from_dict({"spec": POD}).spec)
    with FaultProxy(page.sandbox) as proxy:
        page.give(proxy=proxy)
        yield


@context("docs/scaling.md")
async def scaling_page(page):
    page.give(Quota=App)
    yield
    page.names.QuotaReconciler.reconcile = page.names.WidgetReconciler.reconcile = do_nothing
    page.names.NodeReconciler.reconcile = do_nothing
    others = page.names.QuotaReconciler(), page.names.NodeReconciler()
    await page.operate(*others, page.names.WidgetReconciler("a"), manual=True)


@context("docs/testing.md")
async def testing_page(page):
    async def run_by_itself():
        await page.names.operator.stop()
        page.give(operator=await page.operate(WidgetReconciler()))

    page.give(widget=widget_in(page.namespace))
    page.before["recorder.writes("] = run_by_itself
    yield


@context("docs/check.md")
async def check_page(page):
    """A whole check takes half a minute, so tests/check/whole/test_page.py makes the real ones."""

    def call_outside(*args, **options):
        inspect.signature(check_operator).bind(*args, **options)
        (outside := options["outside"]).reset()
        Table(outside.file, "ports", "port, holder").reset()
        assert outside.read() == {"ports": []}

    page.fixtures["tmp_path"] = Path.cwd()
    page.monkeypatch.setattr(ctrlpy.testing, "check_operator", call_outside)
    yield
    operator = await page.operate(page.names.LoginReconciler(), manual=True)
    await operator.reconcile(await page.client.create(widget_in(page.namespace)))


@context("docs/webhooks.md")
async def webhooks_page(page):
    class SpecV1(Model):
        size: str

    class SpecV2(Model):
        millimetres: int

    class BoltV1(Resource, group="samples.example.com", version="v1", kind="Bolt"):
        spec: SpecV1

    class BoltV2(Resource, group="samples.example.com", version="v2", kind="Bolt"):
        spec: SpecV2

    page.give(SpecV1=SpecV1, SpecV2=SpecV2, BoltV1=BoltV1, BoltV2=BoltV2, Deployment=Deployment)
    page.give(
        ConversionWebhook=ConversionWebhook, manager=ctrlpy.Manager(config=ctrlpy.Config.load())
    )
    yield
    hook, conversion = page.names.TeamLabel(), page.names.BoltConversion()
    operator = await page.operate(hook, conversion, namespaces=[])
    spec = Deployment.from_dict({"spec": WORKLOAD}).spec
    assert (await page.create(Deployment, spec=spec)).metadata.labels == {"team": page.namespace}
    with pytest.raises(ctrlpy.Forbidden, match="your team's namespace"):
        await page.client.create(named(Deployment, "a", "default", spec=spec))
    bolt = BoltV1(spec=SpecV1(size="M8"))
    assert await conversion.convert(await conversion.convert(bolt, BoltV2), BoltV1) == bolt
    page.give(manager=operator.manager, hook=hook)
    await page.names.ship()
