"""Operators as files, and `ctrlpy generate` as a function."""

from pathlib import Path

import yaml
from click.testing import CliRunner

from ctrlpy.cli.commands import main

HEAD = '''
from pathlib import Path
from pydantic import Field, SecretStr
import ctrlpy
from ctrlpy import Model, Options, Plugin, Reconciler, Resource
from ctrlpy.api.core_v1 import Secret
from ctrlpy.webhook import ConversionWebhook, ValidatingWebhook

class Spec(Model):
    greeting: str = "{{ .Values.image }}"
    """Such as {{ fail "text" }}, `{{- end }}` or <no value>."""

class Depot(Resource, group="generate.example.com", version="v1"):
    spec: Spec = Spec()

class DepotV2(Resource, group="generate.example.com", version="v2", kind="Depot"):
    spec: Spec = Spec()

class Archive(Resource, group="generate.example.com", version="v1"):
    pass

class DepotReconciler(Reconciler[Depot]):
    async def reconcile(self, depot):
        pass

class ArchiveReconciler(Reconciler[Archive]):
    async def reconcile(self, archive):
        pass

class DepotCheck(ValidatingWebhook[Depot]):
    async def validate(self, depot, request):
        pass

class DepotConversion(ConversionWebhook[Depot | DepotV2]):
    async def convert(self, depot, to):
        return to(spec=depot.spec)

class StoreOptions(Options):
    password: SecretStr
    """Opens the store."""
    token: SecretStr | None = "hunter0"
    region: str
    """Such as {{ north }}."""
    size: int = Field(1, gt=0)
    zones: list[str] = []
    verbose: bool = False

class Store(Plugin[StoreOptions]):
    name = "store"
    defines = ((Depot, DepotV2),)
    aliases = {"--store-password": ["--pw"]}

    def setup(self, manager):
        self.login = self.options.region, self.options.password.get_secret_value()
        for part in (DepotReconciler(), DepotCheck(), DepotConversion()):
            manager.add(part)
'''


def operator(folder, parts, more=""):
    """Write the program that passes these `parts` to `ctrlpy.main`."""
    file = Path(folder, "program.py")
    file.write_text(f"{HEAD}\n{more}\nctrlpy.main({parts})\n")
    return file


def generate(*args, fails=False):
    result = CliRunner().invoke(main, ["generate", *map(str, args)], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def objects_in(text):
    """By kind and name."""
    found = [each for each in yaml.safe_load_all(text) if each]
    objects = {(each["kind"], each["metadata"]["name"]): each for each in found}
    assert len(objects) == len(found)
    return objects


def pod_of(objects):
    [deployment] = (obj for (kind, _), obj in objects.items() if kind == "Deployment")
    return deployment["spec"]["template"]["spec"]


def variables_of(objects):
    return {
        each["name"]: each.get("value") or each["valueFrom"]["secretKeyRef"]
        for each in pod_of(objects)["containers"][0]["env"]
    }
