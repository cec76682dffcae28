"""The kind of the operators in this folder.

Each of the other files has a reconciler `Buggy` with one bug, and its corrected twin `Fixed`.
`--controllers buggy` or `--controllers fixed` chooses.
"""

from ctrlpy import Condition, Model, ObjectMeta, Resource
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Secret, Service


class AppSpec(Model):
    release: int = 1
    expose: bool = False
    settings: dict[str, str] = {}


class AppStatus(Model):
    observed_generation: int | None = None
    conditions: list[Condition] = []
    notes: dict[str, str] = {}


class App(Resource, group="check.example.com", version="v1"):
    spec: AppSpec
    status: AppStatus = AppStatus()


def config_map(name, data, **metadata):
    return ConfigMap(metadata=ObjectMeta(name=name, **metadata), data=data)


def secret(name, **values):
    data = {key: value.encode() for key, value in values.items()}
    return Secret(metadata=ObjectMeta(name=name), data=data)


def service(name, **spec):
    spec = {"ports": [{"port": 80}], **spec}
    return Service.from_dict({"metadata": {"name": name}, "spec": spec})


def deployment(name, *, annotations=None, **container):
    pod = {
        "metadata": {"labels": {"app": name}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": "shop:1", **container}]},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
    return Deployment.from_dict({"metadata": {"name": name}, "spec": spec})
