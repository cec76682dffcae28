"""Tests of the rig as seen from the host."""

import pytest


@pytest.fixture(scope="session")
def kubeconfig():
    """These tests need no cluster to be given, since they start their own."""
