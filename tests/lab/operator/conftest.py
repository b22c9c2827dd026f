from contextlib import closing

import pytest

from tests.lab.operator.machines import Site


@pytest.fixture
def site(tmp_path):
    """The guide's machines, with their keys, VMs and agents."""
    with closing(Site(tmp_path)) as built:
        built.follow("1")
        built.follow("2")
        yield built
