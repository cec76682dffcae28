"""The sandbox's kubectl is the reference for what a kubeconfig means."""

import json
import random
import traceback

import pytest
import yaml

from ctrlpy import manifests, pki
from ctrlpy.rest import Config, ConfigError

PLAIN = """\
apiVersion: v1
kind: Config
current-context: main
clusters:
- name: c
  cluster:
    server: https://127.0.0.1:1
    insecure-skip-tls-verify: true
contexts:
- name: main
  context: {cluster: c, user: u, namespace: team}
users:
- name: u
  user:
    token: hunter2
"""
JSON = json.dumps(yaml.safe_load(PLAIN), indent="\t")
SHAPES = {
    "trailing marker": PLAIN + "---\n",
    "markers": f"%YAML 1.1\n--- # c\n{PLAIN}...\n",
    "second document": PLAIN + "---\n" + PLAIN.replace("team", "other"),
    "broken second document": PLAIN + "---\n[: }\n",
    "tabs": PLAIN.replace(": ", ":\t").replace("hunter2", "hunter2\t# c"),
    "json with tabs": JSON,
    "json and a marker": JSON + "\n---\n",
    "json with a comma": JSON.replace('"team"', '"team",'),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "utf-16": PLAIN.encode("utf-16"),
    "short boolean": PLAIN.replace("true", "y"),
    "date": PLAIN.replace("team", "2026-01-01"),
    "sexagesimal": PLAIN.replace("hunter2", "12:30"),
    "equals sign": PLAIN.replace("hunter2", "="),
    "unknown tag": PLAIN.replace("hunter2", "!secret hunter2"),
    "nulls": PLAIN + "    as-user-extra: {a: null}\n    exec: ~\n- null\n",
    "repeated anchor": PLAIN.replace(": c\n", ": &a c\n").replace(": u\n", ": &a u\n"),
    "many aliases": PLAIN + "a: &a {}\nb: [" + "*a," * 50 + "]",
    "merge": "x: &x {token: merged}\n" + PLAIN + "    <<: *x\n",
}


def meaning(config):
    return config.server, config._cluster.insecure, config.namespace, config._user.authorization


@pytest.mark.parametrize("shape", SHAPES)
def test_a_kubeconfig_is_read_as_kubectl_reads_it(sandbox, tmp_path, shape):
    path, data = tmp_path / "config", SHAPES[shape]
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    view = sandbox.kubectl("--kubeconfig", path, "config", "view", "--raw", "--minify", "-o=json")
    cluster, context, user = (
        json.loads(view)[f"{k}s"][0][k] for k in ("cluster", "context", "user")
    )
    expected = (
        cluster["server"],
        cluster["insecure-skip-tls-verify"],
        context["namespace"],
        f"Bearer {user['token']}",
    )
    assert meaning(Config.load(kubeconfig=path)) == expected
    assert meaning(Config.from_kubeconfig(data)) == expected


@pytest.mark.parametrize("word", ["y", "n", "1e3", "089", "0o17", "007", "1.10"])
def test_an_unquoted_word_in_a_text_field_keeps_its_spelling(word):
    config = Config.from_kubeconfig(PLAIN.replace("team", word).replace("hunter2", word))
    assert meaning(config)[2:] == (word, f"Bearer {word}")


def test_a_plugins_settings_keep_their_types(tmp_path):
    extension = "{name: client.authentication.k8s.io/exec, extension: {on: [1, no, ~, '2']}}"
    plugin = "{apiVersion: client.authentication.k8s.io/v1, command: c, args: [n, ~, 1.10]}"
    text = PLAIN.replace("token: hunter2", f"exec: {plugin}")
    (tmp_path / "config").write_text(text.replace("true", f"true\n    extensions: [{extension}]"))
    read = Config.load(kubeconfig=tmp_path / "config")._user.plugin
    assert read.args == ("n", "", "1.10")
    assert json.dumps(read.cluster_config) == '{"true": [1, false, null, "2"]}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace(":", ":\xa0").replace("\xa0 ", "\xa0"), "line 1 has a no-break space"),
        (PLAIN.replace("    token", "\ttoken"), "line 15 must be indented with spaces"),
        ("// mine\n{}", "line 1 is a comment"),
    ],
    ids=range(3),
)
def test_a_common_slip_is_named(text, cause):
    with pytest.raises(ConfigError, match=cause):
        Config.from_kubeconfig(text)


LAUGHS = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{a: *a{n}, b: *a{n}, <<: *a{n}}}\n" for n in range(40)
)
TOO_MUCH = {
    "brackets": ("[" * 20_000, "100 levels"),
    "json": ('{"a":' * 20_000, "100 levels"),
    "tag": (f"%TAG !a! {'x' * 2000}\n---\n{PLAIN}", "%TAG lines"),
    "aliases": (LAUGHS, "aliases expand"),
    "values": (json.dumps({"a": [0] * 150_000}), "150,000 values"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_kubeconfig_past_a_limit_is_refused(case):
    text, problem = TOO_MUCH[case]
    with pytest.raises(ConfigError, match=problem):
        Config.from_kubeconfig(text)
    with pytest.raises(pki.PkiError, match=problem):
        pki.Kubeconfig.from_yaml(text)


PIECES = [
    *"[]{}:,?-#&*!|>'\"%\\\t\n\r \0\x85\u2028\ufeff\ud800é",
    *("\n---\n", "\n...\n", "<<: ", "&a ", "*a ", "!!binary ", "!!int ", "!%ff ", "%TAG ! "),
    *("null", ".nan", "1e999", "9" * 30, "\\ud800", "\\U99999999", "extension: ", "%YAML 9.9"),
]


@pytest.mark.parametrize(
    ("read", "refusal"),
    [
        (Config.from_kubeconfig, ConfigError),
        (lambda text: Config.from_kubeconfig(text.encode(errors="surrogatepass")), ConfigError),
        (pki.Kubeconfig.from_yaml, pki.PkiError),
        (lambda text: manifests.parse_yaml(text, source="text"), manifests.ManifestError),
    ],
    ids=["text", "bytes", "pki", "manifest"],
)
def test_damaged_text_is_read_or_refused_without_its_secret(read, refusal):
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        text = rng.choice([PLAIN, JSON, SHAPES["merge"]])
        for _ in range(rng.randint(1, 3)):
            at, piece = rng.randrange(len(text)), rng.choice(PIECES)
            text = (
                text[:at] + piece * rng.choice([1, 1, 1, 2, 300]) + text[at + rng.randint(0, 4) :]
            )
        try:
            read(text)
        except refusal as error:
            refused += 1
            assert "hunter2" not in "".join(traceback.format_exception(error, limit=0)), text
    assert refused > 100
