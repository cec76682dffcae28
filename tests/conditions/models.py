from datetime import datetime

from ctrlpy.conditions import SeverityCondition
from ctrlpy.model import Condition, Model, Resource


class WidgetStatus(Model):
    observed_generation: int | None = None
    conditions: list[Condition] = []


class Widget(Resource, group="example.com", version="v1"):
    status: WidgetStatus | None = None


class MachineStatus(Model):
    conditions: list[SeverityCondition] = []


class Machine(Resource, group="example.com", version="v1"):
    status: MachineStatus = MachineStatus()


class GardenCondition(Model):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    last_update_time: datetime
    codes: list[str] = []


class GardenStatus(Model):
    conditions: list[GardenCondition] | None = None


class Garden(Resource, group="example.com", version="v1"):
    status: GardenStatus = GardenStatus()


OLD = "2020-01-01T00:00:00Z"


def having(kind, *conditions):
    status = {"status": {"conditions": list(conditions)}} if conditions else {}
    name = kind.__name__
    metadata = {"name": "a", "generation": 3}
    return kind.from_dict(
        {"apiVersion": "example.com/v1", "kind": name, "metadata": metadata, **status}
    )


def old(type, status, **fields):
    return {"type": type, "status": status, "lastTransitionTime": OLD, **fields}


def wire(obj, type):
    return next(c for c in obj.to_dict()["status"]["conditions"] if c["type"] == type)
