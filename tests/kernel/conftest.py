"""These tests load kernel modules and start services, so they run only in scripts/guest."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _in_the_guest():
    if not os.environ.get("FAIRHOSE_GUEST"):
        pytest.skip("needs the guest that `make test-kernel` boots")
