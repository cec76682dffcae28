"""A reconciler that handles Secrets, and fails at it in every way that quotes a value."""

import pydantic

from ctrlpy import Config, Model, Reconciler, Resource, TerminalError
from ctrlpy.api.core_v1 import Secret
from tests.widgets import named


class OwnModel(Model):
    port: int


class PlainModel(pydantic.BaseModel):
    port: int


class NumericSecret(Resource, group="", version="v1", kind="Secret"):
    data: dict[str, int] = {}


class Vault(Reconciler[Secret]):
    """A Secret's name says how its pass goes wrong."""

    async def reconcile(self, secret):
        value = secret.data["password"]
        self.log.debug("handling", secret=secret)
        try:
            await self.mishandle(secret, value)
        except TerminalError as error:
            self.events.warning(secret, "Refused", str(error))
            raise

    async def mishandle(self, secret, value):
        match secret.name:
            case "own-model":
                OwnModel(port=value.decode())
            case "plain-model":
                PlainModel(port=value.decode())
            case "wrapped":
                try:
                    PlainModel(port=value.decode())
                except ValueError as error:
                    raise RuntimeError("the settings are unusable") from error
            case "invalid":
                data = {".dockerconfigjson": value}
                copy = named(Secret, "copy", type="kubernetes.io/dockerconfigjson", data=data)
                await self.client.apply(copy, owner=secret)
            case "malformed":
                try:
                    await self.client.patch(secret, {"stringData": {"a": [value.decode()]}})
                except Exception as error:
                    raise TerminalError(str(error)) from error
            case "kubeconfig":
                Config.from_kubeconfig(b"users: [{user: {token: " + value + b"}}\n: :")


class Misfit(Reconciler[NumericSecret]):
    async def reconcile(self, secret):
        raise AssertionError("no Secret fits this model")
