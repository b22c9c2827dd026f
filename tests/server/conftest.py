import pytest

from fairhose.client import Client
from fairhose.server.hosting import serving


@pytest.fixture(scope="module")
def target():
    with serving("127.0.0.1:0") as address:
        yield address


@pytest.fixture
def client(target):
    with Client(target) as connected:
        yield connected
