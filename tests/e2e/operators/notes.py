"""An operator that shows which Pod did the work. It must also run on the first release."""

import asyncio
import socket
import time

import ctrlpy
from ctrlpy import Model, Plugin, Reconciler, Resource
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.webhook import MutatingWebhook


class NoteSpec(Model):
    text: str = ""


class NoteStatus(Model):
    text: str = ""
    by: str = ""


class Note(Resource, group="e2e.example.com", version="v1"):
    spec: NoteSpec = NoteSpec()
    status: NoteStatus = NoteStatus()


class NoteReconciler(Reconciler[Note]):
    """Copies the text into the status, and signs every pass."""

    async def reconcile(self, note):
        note.status = NoteStatus(text=note.spec.text, by=socket.gethostname())


class Stamp(MutatingWebhook[Note]):
    """Signs each Note that is written."""

    async def mutate(self, note, request):
        note.metadata.annotations["admitted-by"] = socket.gethostname()


class Beats(Plugin):
    """While this Pod leads, it keeps adding the time and its name to the ConfigMap `beats`."""

    name = "beats"

    def setup(self, manager):
        async def beat():
            beats = await manager.client.get(ConfigMap, "beats", manager.config.namespace)
            while True:
                entry = {str(time.time_ns()): socket.gethostname()}
                await manager.client.patch(beats, {"data": entry})
                await asyncio.sleep(0.2)

        manager.needs(ConfigMap, "get", "patch")
        manager.add_runnable(beat)


if __name__ == "__main__":
    ctrlpy.main(NoteReconciler(), Stamp(), Beats())
