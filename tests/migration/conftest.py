import pytest


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """The tests wait until the server shows that it has noticed a CRD."""
    monkeypatch.setattr("ctrlpy.migration.storage.SETTLING_TIME", 0)
    monkeypatch.setattr("ctrlpy.migration.plugin.RETRY_WAITS", (0.1, 0.2))
    monkeypatch.setattr("ctrlpy.cache.listing.PAGE_SIZE", 2)
