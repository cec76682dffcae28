import itertools

import pytest

from ctrlpy.pki import KeyPair
from tests.controllers.nestedcontrolplane.tenant import Tenant


@pytest.fixture
def tenant(client, namespace, recycled_keys):
    return Tenant(client, namespace)


@pytest.fixture(scope="session")
def rsa_keys():
    return []


@pytest.fixture
def recycled_keys(rsa_keys, monkeypatch):
    """RSA keys are slow to make, so later tests reuse them. No test gets the same key twice."""
    generate, positions = KeyPair.generate, itertools.count()

    async def next_key(*, algorithm="rsa"):
        if algorithm != "rsa":
            return await generate(algorithm=algorithm)
        position = next(positions)
        while len(rsa_keys) <= position:
            rsa_keys.append(await generate())
        return rsa_keys[position]

    monkeypatch.setattr(KeyPair, "generate", next_key)
