"""A manager inside another asyncio program: a web service for notes that expire.

The handlers keep each note in a ConfigMap, and a reconciler deletes it when its time is up.
"""

import asyncio
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from aiohttp import web

import ctrlpy
from ctrlpy import Builder, Client, Config, Manager, ObjectMeta, Reconciler, Result
from ctrlpy.api.core_v1 import ConfigMap

NOTE = {"example.com/note": "true"}
EXPIRES = "example.com/expires"


class Expiry(Reconciler[ConfigMap]):
    def setup(self, builder: Builder) -> None:
        builder.reconciles(ConfigMap, labels=NOTE)
        builder.needs(ConfigMap, "create", "delete")  # The handlers share these credentials.

    async def reconcile(self, note: ConfigMap) -> Result | None:
        left = datetime.fromisoformat(note.metadata.annotations[EXPIRES]) - datetime.now(UTC)
        if left > timedelta(0):
            return Result(requeue_after=left)
        await self.client.delete(note)
        return None


def application(client: Client, namespace: str, lifetime: timedelta) -> web.Application:
    async def add(request: web.Request) -> web.Response:
        metadata = ObjectMeta(generate_name="note-", namespace=namespace, labels=NOTE)
        metadata.annotations[EXPIRES] = (datetime.now(UTC) + lifetime).isoformat()
        await client.create(ConfigMap(metadata=metadata, data={"text": await request.text()}))
        return web.Response(status=201)

    async def show(request: web.Request) -> web.Response:
        notes = await client.list(ConfigMap, namespace=namespace, labels=NOTE)  # From the cache.
        return web.json_response([note.data["text"] for note in notes])

    app = web.Application()
    app.add_routes([web.post("/notes", add), web.get("/notes", show)])
    return app


async def serve(
    config: Config, namespace: str, listener: socket.socket, lifetime: timedelta
) -> None:
    """Runs until it is cancelled, or until the manager fails."""
    manager = Manager(Expiry(), config=config, namespaces=[namespace])
    runner = web.AppRunner(application(manager.client, namespace, lifetime))
    await runner.setup()
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(manager.run())
        try:
            await manager.wait_started()
            await web.SockSite(runner, listener).start()
            await asyncio.wait([running])
        finally:
            # Stopping lets passes end and releases the Lease. Cancelling alone would cut them off.
            await runner.cleanup()
            manager.stop()
            await asyncio.wait([running])


if __name__ == "__main__":
    ctrlpy.configure_logging()
    config = Config.load()
    with socket.create_server(("127.0.0.1", 8000)) as listener, suppress(KeyboardInterrupt):
        asyncio.run(serve(config, config.namespace, listener, timedelta(hours=1)))
