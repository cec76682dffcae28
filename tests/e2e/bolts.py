"""An operator with an admission and a conversion webhook, which notes who writes its statuses."""

import socket

from pydantic import SecretStr

import ctrlpy
from ctrlpy import Model, Options, Plugin, Reconciler, Resource
from ctrlpy.webhook import ConversionWebhook, Denied, ValidatingWebhook

GROUP = "upgrades.example.com"


class Status(Model):
    edits: int = 0
    """How many the reconciler has seen."""
    writers: list[str] = []
    """The Pods in the order in which they wrote. Two at once would take turns here."""


class OldSpec(Model):
    marks: dict[str, int] = {}


class Spec(Model):
    edits: dict[str, int] = {}


class OldBolt(Resource, group=GROUP, version="v1", kind="Bolt"):
    spec: OldSpec = OldSpec()
    status: Status = Status()


class Bolt(Resource, group=GROUP, version="v2"):
    spec: Spec = Spec()
    status: Status = Status()


class BoltConversion(ConversionWebhook[OldBolt | Bolt]):
    async def convert(self, bolt, to):
        if to is OldBolt:
            return OldBolt(spec=OldSpec(marks=bolt.spec.edits), status=bolt.status)
        return Bolt(spec=Spec(edits=bolt.spec.marks), status=bolt.status)


class BoltCheck(ValidatingWebhook[Bolt]):
    async def validate(self, bolt, request):
        if "wrong" in bolt.spec.edits:
            raise Denied("that edit is wrong")


class BoltReconciler(Reconciler[Bolt]):
    async def reconcile(self, bolt):
        bolt.status.edits = len(bolt.spec.edits)
        if bolt.status.writers[-1:] != [socket.gethostname()]:
            bolt.status.writers.append(socket.gethostname())


class Login(Options):
    password: SecretStr


class Bolts(Plugin[Login]):
    """It stores the old version and watches the new one, so every read needs a conversion."""

    name = "bolts"
    defines = ((OldBolt, Bolt),)

    def setup(self, manager):
        for part in (BoltReconciler(), BoltCheck(), BoltConversion()):
            manager.add(part)


if __name__ == "__main__":
    ctrlpy.main(Bolts())
