"""The chart, as the real Helm renders it and the real API server judges it."""

import json
import subprocess

import pytest
import yaml

from checks.node import packages, tools
from tests.codegen.operators import generate, objects_in, operator, pod_of, variables_of

NEEDED = "--set=options.store-region=north"
EXTRAS = {
    "--service-monitor": "metrics.serviceMonitor",
    "--user-roles": "userRoles",
    "--cert-manager": "certManager",
}
FLAGS = ("--image=registry.example:5000/store:1.10", "--metrics-secure")
CRD = "CustomResourceDefinition", "depots.generate.example.com"


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    """Returns what Helm prints, or its error if it `fails`. It is installed on first use."""
    program = packages.conda("helm", tools.HELM) / "bin/helm"
    home = tmp_path_factory.mktemp("helm")

    def call(*args, values=None, fails=False):
        done = subprocess.run(
            [program, *map(str, args), *(["--values=-"] if values else [])],
            input=json.dumps(values),
            env={"HOME": str(home)},
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return call


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    generate("helm", operator(folder, "Store()"), *FLAGS, "--output", folder / "chart")
    return folder / "chart"


def test_it_passes_lint(helm, chart):
    assert "0 chart(s) failed" in helm("lint", "--strict", chart, NEEDED)


@pytest.mark.parametrize("extras", [[], [*EXTRAS]], ids=["plain", "extras"])
def test_it_renders_what_generate_deploy_writes(helm, chart, extras):
    flags = [*FLAGS, "--store-region=north", "--name=store-operator", "--install-namespace=a"]
    plain = objects_in(generate("deploy", chart.with_name("program.py"), *flags, *extras).stdout)
    switches = [f"--set={EXTRAS[flag]}=true" for flag in extras]
    rendered = objects_in(helm("template", "store-operator", chart, "-na", NEEDED, *switches))
    assert rendered[CRD]["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    assert pod_of(rendered).pop("tolerations") is None
    assert rendered == plain
    assert "Such as {{ fail" in str(rendered[CRD])
    assert "<no value>" in str(rendered[CRD])


def test_the_extras_point_at_each_other(helm, chart):
    switches = [f"--set={value}=true" for value in EXTRAS.values()]
    objects = objects_in(helm("template", "store-operator", chart, "-na", NEEDED, *switches))
    service = objects["Service", "store-operator-metrics"]
    monitor = objects["ServiceMonitor", "store-operator-metrics"]["spec"]
    [endpoint], pod = monitor["endpoints"], pod_of(objects)
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert endpoint["port"] == endpoint["scheme"] == service["spec"]["ports"][0]["name"] == "https"
    assert ("ClusterRole", "store-operator-metrics-reader") in objects
    secrets = {v["name"]: v["secret"]["secretName"] for v in pod["volumes"] if "secret" in v}
    mounted = {m["mountPath"]: secrets.get(m["name"]) for m in pod["containers"][0]["volumeMounts"]}
    for what, variable, host in [
        ("webhooks", "CTRLPY_WEBHOOK_CERT_DIR", "store.a.svc"),
        ("metrics", "CTRLPY_METRICS_CERT_DIR", endpoint["tlsConfig"]["serverName"]),
    ]:
        certificate = objects["Certificate", f"store-operator-{what}"]["spec"]
        assert mounted[variables_of(objects)[variable]] == certificate["secretName"]
        assert host in certificate["dnsNames"]
        assert ("Issuer", certificate["issuerRef"]["name"]) in objects
    assert "secrets" not in str(objects["Role", "store-operator"]["rules"])


def test_each_value_reaches_the_pod(helm, chart):
    scheduling = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"disk": "true"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "high",
    }
    values = scheduling | {
        "image": {"tag": "2", "digest": "sha256:00", "pullPolicy": "Never"},
        "replicaCount": 1,
        "resources": {"limits": {"memory": "1Gi"}},
        "podLabels": {"team": "a", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"note": "{{ a }}"},
        "serviceAccountAnnotations": {"role": "a"},
        "extraArgs": ["--log-level=debug"],
        "extraEnv": [{"name": "A", "value": "1"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "fullnameOverride": "mine",
        "optionsSecret": "vault",
        "crds": {"install": False},
        "options": {
            "store-region": 'a: "b"\n{{ c }} $(D)',
            "store-size": 20_000_000,
            "store-verbose": False,
            "store-zones": ["x", "y"],
        },
    }
    objects = objects_in(helm("template", "any", chart, values=values))
    deployment, pod = objects["Deployment", "mine"]["spec"], pod_of(objects)
    [container] = pod["containers"]
    assert {name: pod[name] for name in scheduling} == scheduling
    assert deployment["replicas"] == 1
    assert deployment["template"]["metadata"] == {
        "labels": {"team": "a", "app.kubernetes.io/name": "mine"},
        "annotations": {"note": "{{ a }}"},
    }
    assert objects["ServiceAccount", "mine"]["metadata"]["annotations"] == {"role": "a"}
    assert container["image"] == "registry.example:5000/store:2@sha256:00"
    assert container["imagePullPolicy"] == "Never"
    assert container["resources"]["limits"] == {"memory": "1Gi"}
    assert container["args"][1:] == [
        '--store-region=a: "b"\n{{ c }} $$(D)',
        *("--store-size=20000000", "--store-verbose=false", "--store-zones=x", "--store-zones=y"),
        "--log-level=debug",
    ]
    assert variables_of(objects)["A"] == "1"
    assert variables_of(objects)["CTRLPY_STORE_PASSWORD"]["name"] == "vault"
    assert (pod["volumes"][-1]["name"], container["volumeMounts"][-1]["name"]) == ("more", "more")
    assert not {"CustomResourceDefinition", "PodDisruptionBudget"} & {kind for kind, _ in objects}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"options": {"store-region": None}}, "options.store-region is required"),
        ({"options": {"store-region": "a", "store-sise": 1}}, "has no option store-sise"),
        ({"options": {"store-region": "a", "store-token": "t"}}, "options.store-token is secret"),
        ({"options": {"store-region": "a"}, "image": {"tag": 1.10}}, "put image.tag in quotes"),
    ],
)
def test_a_mistake_in_the_values_is_named(helm, chart, values, message):
    assert message in helm("template", "any", chart, values=values, fails=True)


def test_what_the_operator_cannot_do_is_refused(helm, tmp_path):
    program = operator(tmp_path, "ArchiveReconciler()")
    generate("helm", program, "--no-leader-elect", "-o", tmp_path)
    assert "image.repository is required" in helm("template", tmp_path, fails=True)
    render = ("template", tmp_path, "--set=image.repository=archive")
    assert "would fight" in helm(*render, "--set=replicaCount=2", fails=True)
    assert "there is neither" in helm(*render, "--set=certManager=true", fails=True)


@pytest.mark.parametrize("release", ["view", "1.0", "a" * 53])
def test_the_server_takes_any_release_name_and_namespace(helm, sandbox, tmp_path, release):
    # YAML would read this name as a number, and the operator watches its own namespace.
    namespace = f"12{len(release)}"
    sandbox.kubectl("create", "namespace", namespace)
    flags = [*FLAGS, f"--namespace={namespace}", "--leader-election-id={{ a }}"]
    generate("helm", operator(tmp_path, "Store()"), *flags, "--output", tmp_path / "chart")
    args = [release, tmp_path / "chart", f"--namespace={namespace}", NEEDED]
    args += ["--set=metrics.service=true,userRoles=true"]
    helm("install", *args, "--dry-run=server", f"--kubeconfig={sandbox.kubeconfig}")
    # Helm's own dry run sends no object to the server.
    rendered = helm("template", *args)
    sandbox.kubectl("apply", "--server-side", "--dry-run=server", "-f-", input=rendered)
    assert "--leader-election-id={{ a }}" in pod_of(objects_in(rendered))["containers"][0]["args"]


def test_uninstalling_keeps_the_crds_and_their_objects(helm, sandbox, namespace, tmp_path):
    generate("helm", operator(tmp_path, "ArchiveReconciler()"), "--image=a", "-o", tmp_path / "c")
    where = f"--namespace={namespace}", f"--kubeconfig={sandbox.kubeconfig}"
    helm("install", "kept", tmp_path / "c", "--set=userRoles=true", *where)
    sandbox.kubectl("wait", "--for=condition=Established", "crd/archives.generate.example.com")
    archive = {
        "apiVersion": "generate.example.com/v1",
        "kind": "Archive",
        "metadata": {"name": "a"},
    }
    for role in ("editor", "viewer"):
        bound = f"--clusterrole=kept-archive-operator-{role}", f"--user={role}"
        sandbox.kubectl("create", "rolebinding", role, *bound, where[0])
    sandbox.kubectl("create", "--as=editor", where[0], "-f-", input=json.dumps(archive))
    assert sandbox.kubectl("get", "archive/a", "--as=viewer", where[0], "-oname")
    with pytest.raises(Exception, match="cannot delete"):
        sandbox.kubectl("delete", "archive/a", "--as=viewer", where[0])

    helm("uninstall", "kept", *where)
    assert sandbox.kubectl("get", "deployments,roles", where[0], "-oname") == ""
    assert sandbox.kubectl("get", "archive/a", where[0], "-oname")


def test_the_chart_keeps_its_name_and_is_checked_and_overwrites_no_other(tmp_path):
    folder = tmp_path / "chart"
    generate("helm", operator(tmp_path, "DepotReconciler()"), "-o", folder)
    program = operator(tmp_path, "ArchiveReconciler(), DepotReconciler()")
    assert "is stale" in generate("helm", program, "-o", folder, "--check", fails=True).stderr
    generate("helm", program, "-o", folder)
    generate("helm", program, "-o", folder, "--check")
    assert yaml.safe_load((folder / "Chart.yaml").read_text())["name"] == "depot-operator"
    (folder / "Chart.yaml").write_text("name: mine")
    assert "not generated by ctrlpy" in generate("helm", program, "-o", folder, fails=True).stderr
