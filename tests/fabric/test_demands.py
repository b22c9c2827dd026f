import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.fabric.demands import load_demands
from fairhose.fabric.files import parse_fabric

FABRIC = """
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [h]}}
tenants:
  t: {min: 1Mbps, max: 9Mbps, vms: {a: h, 007: h, 7: h, "x, y;z": h}}
  u: {min: 1Mbps, max: 9Mbps, vms: {other: h}}
"""
HEADER = "src,dst,demand_mbps\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path, fabric = tmp_path_factory.mktemp("demands") / "d.csv", parse_fabric(FABRIC)

    def rows(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        found = load_demands(path, fabric)
        columns = found.src, found.dst, found.mbps
        return [(fabric.vms[s], fabric.vms[t], mbps) for s, t, mbps in zip(*columns, strict=True)]

    return rows


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,007,1.5\n7,a,0\n",
        "\ufeffsrc,dst,demand_mbps\r\n\r\na,007,1.5\r\n,,\r\n7,a,0",
        " SRC , Dst , Demand Mbps \n a , 007 , 1.5 \n7, a, 0\n",
        "src;dst;demand_mbps\na;007;1.500\n7;a;0.0\n",
        "src\tdst\tdemand_mbps\na\t007\t1.500\n7\ta\t0\n",
        "Demands, March\n# src: the monitor\n\nsrc;dst;demand_mbps\na;007;1,500\n7;a;0,0\n",
        "sep=;\nsrc;dst;demand_mbps;\na;007;1,5;\n7;a;0;\n",
        'demand_mbps\tnote\tdst\tsrc\n15e-1\tbusy\t"007"\ta\n0\t\ta\t7\n',
        ",,\n" + HEADER + "a,007,1.5\r7,a,0\r",
    ],
)
def test_files_as_people_save_them_give_the_clean_result(read, text):
    assert read(text) == [("a", "007", 1.5), ("7", "a", 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "d.csv:1: the file is empty"),
        ("src,dst,demand\n", "d.csv:1: the header lacks the column 'demand_mbps'"),
        ("src,src,dst,demand_mbps\n", "repeats the column 'src'"),
        (HEADER + "\na,b,1\n", "d.csv:3: unknown VM 'b'"),
        (HEADER + "a,other,1\n", "d.csv:2: 'a' and 'other' belong to different tenants"),
        (HEADER + "a,a,1\n", "cannot send to itself"),
        (HEADER + "a,7,-1\n", "d.csv:2: demand_mbps '-1' is negative"),
        (HEADER + "a,7,NaN\n", "is not a finite number"),
        (HEADER + "a,7,inf\n", "is not a finite number"),
        (HEADER + "a,7,\n", "'' is not a number"),
        (HEADER + "a,7,1,5\n", "d.csv:2: 4 values, but the header has 3 columns"),
        (HEADER + "a,7\n", "2 values"),
        (HEADER + "a,7,1\n7,a,1\na,7,2\n", "d.csv:4: 'a' to '7' is already on line 2"),
        ("src;dst;demand_mbps\na;7;1,234\n", "'1,234' is ambiguous; write 1234 or 1,2340"),
        ("src;dst;demand_mbps\na;7;1.234\n", "'1.234' is ambiguous; write 1234 or 1.2340"),
        (HEADER + 'a,7,"1,234"\n', "is ambiguous"),
        (HEADER + 'a,7,"1,5"\n', "'1,5' is not a number"),
        ("src;dst;demand_mbps\na;7;1.234\n7;a;1,5\n", "d.csv:2: demand_mbps '1.234' is ambiguous"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("separator", "cell"),
    [
        (",", '"12,345.5"'),
        (",", "12\xa0345.5"),
        (";", "12.345,5"),
        (";", "12 345,5"),
        (";", "12,345.5"),
    ],
)
def test_thousands_are_read_where_they_cannot_be_mistaken(read, separator, cell):
    assert read((HEADER + "a,7,").replace(",", separator) + cell) == [("a", "7", 12345.5)]


def test_another_encoding_is_refused(read):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        read(HEADER, "utf-16")


@settings(derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.permutations(["a", "007", "7", "x, y;z"]).map(lambda names: tuple(names[:2])),
        st.floats(0, 1e9),
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(read, demands, separator, quoting):
    rows, text = [(*pair, mbps) for pair, mbps in demands.items()], io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([HEADER.strip().split(","), *rows])
    assert read(text.getvalue()) == rows


def test_check_exits_with_2_and_one_line(tmp_path):
    (tmp_path / "f.yaml").write_text(FABRIC)
    (tmp_path / "d.csv").write_text(HEADER + "a,7,-1\n")

    def check(*files):
        command = [sys.executable, "-m", "fairhose", "check", *files]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert check("f.yaml").returncode == 0
    refused = check("f.yaml", "d.csv")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert refused.stderr == "fairhose: d.csv:2: demand_mbps '-1' is negative\n"
