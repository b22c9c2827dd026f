import pytest

from fairhose.queueing.network_files.reading import read_network


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Reads a network from texts. The default traffic is one flow from a to b."""
    folder = tmp_path_factory.mktemp("network")

    def saved(name, content):
        if content is None:
            return None
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    def load(graph, traffic="src,dst,rate_mbps\na,b,1\n", routes=None, rate=None, kinds="gml csv"):
        graph_kind, traffic_kind = kinds.split()
        files = saved(f"net.{graph_kind}", graph), saved(f"traffic.{traffic_kind}", traffic)
        return read_network(*files, saved("routes.csv", routes), rate)

    return load
