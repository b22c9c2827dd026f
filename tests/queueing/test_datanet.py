"""DataNet folders: each edition's forms, damage, and the way back from the writer."""

import gzip
import io
import tarfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.queueing.datanet.reading import read_datanet
from fairhose.queueing.datanet.writing import DatanetWriter
from fairhose.queueing.network import Scheduler, Source
from fairhose.queueing.simulation import simulate

# A ring 0 > 1 > 2 > 0, with a link back from 1 to 0. Ports are not node numbers.
GRAPH = """graph [ directed 1 multigraph 1
  node [ id 0 schedulingPolicy "WFQ" schedulingWeights "75,25,5" queueSizes "32,32,32" ]
  node [ id 1 schedulingPolicy "SP" schedulingWeights "-" bufferSizes "8000,16000"
         tosToQoSqueue "2;0,1" ]
  node [ id 2 schedulingPolicy "FIFO" queueSizes "16" ]
  edge [ source 0 target 1 port 0 bandwidth "10000" ]
  edge [ source 1 target 0 port 1 bandwidth 25000.0 ]
  edge [ source 1 target 2 port 0 bandwidth 40000 ]
  edge [ source 2 target 0 port 0 bandwidth 40000 ]
]"""
NONE = "-1,0,-1,0,0"
POISSON = "0,900,0.9,10,2,1000,300,1700,2"
ON_OFF = "4,600,2.4,15,5,10,3,1000,2,500,0.5,1500,0.5,1"
CONSTANT = "1,700,0.7,0,1000,0"
TRAFFIC = f"900|{NONE};{NONE};{POISSON};{ON_OFF};{NONE};{NONE};{NONE};{CONSTANT};{NONE};"
RESULTS = "1,0,1|" + "".join(f"1,2,0.5,0.{cell + 1},0,0,0,0,0,0,0;" for cell in range(9))
FILES = {
    "graph": GRAPH,
    "routing": "-1,0,0,\n1,-1,0,\n0,0,-1,\n",
    "input_files.txt": "7;g.txt;r.txt\n" * 2,
    "traffic.txt": f"{TRAFFIC}\n" * 2,
    "simulationResults.txt": f"{RESULTS}\n" * 2,
    "stability.txt": "500;0.001;OK;Mem(KB):1;Time(s):1\n" * 2,
}


def write(folder, changes=()):
    files = FILES | dict(changes)
    for kind, name in (("graph", "graphs/g.txt"), ("routing", "routings/r.txt")):
        (folder / name).parent.mkdir(exist_ok=True)
        if (content := files.pop(kind)) is not None:
            (folder / name).write_bytes(content.encode())
    with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            if content is not None:
                member = tarfile.TarInfo(f"a/{name}")
                member.size = len(content.encode())
                archive.addfile(member, io.BytesIO(content.encode()))
    return folder


@pytest.mark.parametrize("routing", [FILES["routing"], "0;1;2\n1;0\n2;0;1\n"])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\n"])
def test_every_form_is_read(tmp_path, routing, saved):
    files = {name: saved(text) for name, text in (FILES | {"routing": routing}).items()}
    _, sample = read_datanet(write(tmp_path, files), labels=True)
    network, flows = sample.network, sample.flows
    assert (sample.src.tolist(), sample.dst.tolist()) == ([0, 1, 2], [2, 0, 1])
    assert network.rate_bps[flows.path_links].tolist() == [10000, 40000, 25000, 40000, 10000]
    assert network.scheduler[0] == Scheduler.VIRTUAL_CLOCK
    assert network.share[0].tolist() == [0.75, 0.25, 0.05]
    assert network.queue_of_class[1:].tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    assert network.buffer_bits[1, :2].tolist() == [8000, 16000]
    assert flows.source.tolist() == [Source.POISSON, Source.ON_OFF, Source.CONSTANT]
    assert (flows.on_s[1], flows.off_s[1]) == (5, 15)
    assert flows.size_moment(2).tolist() == [1_490_000, 1_250_000, 1_000_000]
    assert sample.observed.delay_s.tolist() == [0.3, 0.4, 0.8]
    assert sample.observed.loss.tolist() == [0.25] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {"simulationResults.txt": None, "stability.txt": None},
        {"simulationResults.txt": ("1,0,1|" + ("-1," * 10 + "-1;") * 9 + "\n") * 2},
        {"stability.txt": "500;0.5;Unstable\n" * 2},
    ],
)
def test_a_sample_may_have_no_labels(tmp_path, changes):
    samples = list(read_datanet(write(tmp_path, changes), labels=True))
    assert [sample.observed for sample in samples] == [None, None]


def test_prediction_never_reads_the_results(tmp_path):
    assert len(list(read_datanet(write(tmp_path, {"simulationResults.txt": "rubbish"})))) == 2


def test_data_sets_may_be_nested(tmp_path):
    for name, rate in (("setting-2/50", "20000"), ("setting-1/75", "30000")):
        (tmp_path / name).mkdir(parents=True)
        write(tmp_path / name, {"graph": GRAPH.replace("10000", rate)})
    (tmp_path / "download.tar.gz").write_bytes(b"")
    (tmp_path / "setting-1" / "loop").symlink_to(tmp_path)
    rates = [sample.network.rate_bps[0] for sample in read_datanet(str(tmp_path))]
    assert rates == [30000, 30000, 20000, 20000]


def test_a_fourth_input_field_sets_link_rates_for_its_sample_alone(tmp_path):
    write(tmp_path, {"input_files.txt": "0;g.txt;r.txt;bw.txt\n1;g.txt;r.txt;\n"})
    (tmp_path / "links_bw").mkdir()
    (tmp_path / "links_bw" / "bw.txt").write_text("0;1;5000\n2;0;7000\n")
    changed, plain = read_datanet(tmp_path)
    assert changed.network.rate_bps.tolist() == [5000, 25000, 40000, 7000]
    assert changed.network.round_bits.tolist() == [5000, 25000, 40000, 7000]
    assert plain.network.rate_bps.tolist() == [10000, 25000, 40000, 40000]
    for line, cause in (("0;2;5", "the graph lacks"), ("0;1", "expected"), ("0;1;0", "rate_bps")):
        (tmp_path / "links_bw" / "bw.txt").write_text(line)
        with pytest.raises(InputError, match=f"sample 0: links_bw/bw.txt: .*{cause}"):
            list(read_datanet(tmp_path))


@pytest.mark.parametrize("following_bytes", [0, 200_000])
def test_an_unreadable_header_is_called_damage(tmp_path, following_bytes):
    archive = write(tmp_path, {"more": "x" * following_bytes}) / "a.tar.gz"
    tar = gzip.decompress(archive.read_bytes())
    archive.write_bytes(gzip.compress(tar.replace(b"a/simulationR", b"a/simulationX")))
    with pytest.raises(InputError, match=r"a.tar.gz: the archive is damaged"):
        list(read_datanet(tmp_path, labels=True))


def test_any_changed_byte_of_the_contents_is_called_damage(tmp_path):
    archive = write(tmp_path) / "a.tar.gz"
    intact = gzip.compress(gzip.decompress(archive.read_bytes()))
    for at in range(10, len(intact), 7):
        archive.write_bytes(intact[:at] + bytes([intact[at] ^ 0xFF]) + intact[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            list(read_datanet(tmp_path))


def second(old, new):
    return {"traffic.txt": f"{TRAFFIC}\n{TRAFFIC.replace(old, new)}\n"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"routing": "-1,0,0,\n1,-1,1,\n0,0,-1,"}, "sample 0: .*pair 0 to 2: routing loop"),
        ({"routing": "0;1;0;1;2\n"}, "sample 0: .*pair 0 to 2: routing loop"),
        ({"routing": "0;2\n"}, "from 0 to 2, where there is no link"),
        ({"routing": "-1,0,4,\n1,-1,0,\n0,0,-1,"}, "node 0 has no port 4"),
        ({"routing": None}, "sample 0: routings/r.txt: No such file"),
        ({"graph": GRAPH[:200]}, "sample 0: graphs/g.txt: not valid GML"),
        ({"graph": GRAPH.replace('"SP"', '"RED"')}, "node 1: unsupported schedulingPolicy 'RED'"),
        ({"input_files.txt": "0;../a.tar.gz;r.txt"}, "not a plain file name"),
        ({"input_files.txt": "0;g.txt;r.txt;bw.txt"}, "links_bw/bw.txt: No such file"),
        ({"input_files.txt": "0;g.txt;r.txt;bw.txt;more"}, "input_files.txt needs"),
        ({"traffic.txt": None}, "traffic.txt is missing"),
        ({"traffic.txt": TRAFFIC}, "sample 1: traffic.txt ends after 1 lines"),
        (second(POISSON, "5,1,1,1,1,1,1,1,0,1000,0"), "sample 1: .*pair 0 to 2: .*Pareto"),
        (second(POISSON, f"{POISSON}:{POISSON}"), "sample 1: .*several flows"),
        (second(POISSON, POISSON[:-1] + "3"), "sample 1: .*no queue takes ToS 3"),
        (second(f"{POISSON};", ""), "sample 1: traffic.txt has 8 cells"),
    ],
)
def test_faults_name_the_sample_and_the_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        list(read_datanet(write(tmp_path, changes), labels=True))


@pytest.mark.parametrize("missing", [4, 100, 300])
def test_a_cut_off_archive_is_refused(tmp_path, missing):
    archive = write(tmp_path) / "a.tar.gz"
    (tmp_path / "b.tar.gz").write_bytes(archive.read_bytes()[:-missing])
    with pytest.raises(InputError, match=r"b.tar.gz: .*damaged .cut off.*sample 2"):
        list(read_datanet(tmp_path))


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.REGTYPE, "expands past"), (tarfile.XHDTYPE, "damaged.*too long")]
)
def test_a_huge_member_is_refused_by_its_header(tmp_path, kind, cause):
    member = tarfile.TarInfo("a/padding")
    member.size, member.type = 4 << 30, kind
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(4096)))
    with pytest.raises(InputError, match=cause):
        list(read_datanet(tmp_path))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(sorted(FILES)),
    where=st.floats(0, 1),
    cut=st.integers(0, 6),
    text=st.sampled_from(["", "nan", "inf", "-1", "9", "1e999", *',;:|[]"\n\0é']),
)
def test_damage_gives_a_sample_or_a_message(tmp_path_factory, name, where, cut, text):
    at = int(where * len(FILES[name]))
    changed = {name: FILES[name][:at] + text + FILES[name][at + cut :]}
    with suppress(InputError):
        list(read_datanet(write(tmp_path_factory.getbasetemp(), changed), labels=True))


def test_what_is_written_reads_back_the_same(tmp_path):
    sample = next(read_datanet(write(tmp_path)))
    seen = simulate(sample.network, sample.flows, 2000, percentiles=True)
    with DatanetWriter(tmp_path / "copy") as writer:
        writer.add(sample, seen)
        writer.add(sample)
    labelled, unlabelled = read_datanet(tmp_path / "copy", labels=True)
    assert labelled.observed.delay_s == pytest.approx(seen.delay_s, rel=1e-6)
    assert unlabelled.observed is None
    again = simulate(labelled.network, labelled.flows, 2000)
    assert again.delay_s == pytest.approx(seen.delay_s, rel=1e-9)


def test_the_writer_refuses_what_the_format_would_lose(tmp_path):
    sample = next(read_datanet(write(tmp_path)))
    far = replace(sample, network=replace(sample.network, propagation_s=np.ones(4)))
    with pytest.raises(InputError, match="cannot express propagation delay"):
        DatanetWriter(tmp_path / "copy").add(far)
    with pytest.raises(InputError, match="is not empty"):
        DatanetWriter(tmp_path)
