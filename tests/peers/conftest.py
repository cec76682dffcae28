"""Tests beside real peers, and on further CRDs and servers. `nox -s peers` runs them."""

import pytest


def pytest_itemcollected(item):
    # A test may be the first to build a peer or to download a server.
    if not item.get_closest_marker("timeout"):
        item.add_marker(pytest.mark.timeout(1800))
