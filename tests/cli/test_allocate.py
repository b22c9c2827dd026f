"""`fairhose allocate`, `serve` and the training of allocators, as a user runs them."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FILES = EXAMPLES / "fabric.yaml", EXAMPLES / "demands.csv"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_rates_go_to_stdout_and_the_summary_to_stderr(fairhose):
    printed = fairhose("allocate", *FILES)
    assert printed.out.startswith("src,dst,demand_mbps,rate_mbps\nshop-1,shop-2,35,")
    rates = [float(row["rate_mbps"]) for row in rows(printed.out)]
    assert rates == pytest.approx([30, 7.5, 2.5], rel=1e-3)
    assert "3 pairs get 40.0 of 67.5 Mbit/s" in printed.err


@pytest.mark.slow
def test_a_server_gives_the_same_rates_and_stops_on_sigterm(fairhose):
    command = [sys.executable, "-m", "fairhose", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            target = next(line for line in server.stderr if "serving on" in line).split()[-1]
            for options in ((), ("--objective", "throughput"), ("--solver", "greedy")):
                served = fairhose("allocate", *FILES, *options, "--server", target)
                assert served.out == fairhose("allocate", *FILES, *options).out
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_solver_that_cannot_be_fair_gets_a_note(fairhose):
    assert "its rates are not fair" in fairhose("allocate", *FILES, "--solver=lp-highs").err


def test_names_stay_text(fairhose, tmp_path):
    text = FILES[0].read_text().replace("shop-1", '"=1+1"').replace("shop-2", "'a,\"b'")
    (tmp_path / "f.yaml").write_text(text.replace("batch-1", "007"))
    (tmp_path / "d.csv").write_text('src,dst,demand_mbps\n=1+1,"a,""b",1\n007,batch-2,0\n')
    printed = fairhose("allocate", tmp_path / "f.yaml", tmp_path / "d.csv")
    assert [list(row.values()) for row in rows(printed.out)] == [
        ["'=1+1", 'a,"b', "1", "1"],
        ["007", "batch-2", "0", "0"],
    ]


def test_no_demands_give_only_the_header(fairhose, tmp_path):
    (tmp_path / "d.csv").write_text("src,dst,demand_mbps\n")
    assert fairhose("allocate", FILES[0], tmp_path / "d.csv").out.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("allocate", *FILES, "--solver", "magic"), "unknown solver 'magic'"),
        (("allocate", *FILES, "--objective", "best"), "unknown objective 'best'"),
        (("allocate", *FILES, "--weights", FILES[0]), "not a readable safetensors file"),
        (("allocate", *FILES, "--tls-ca", FILES[0]), "needs all of"),
        (("allocate", FILES[0], "absent.csv"), "absent.csv: No such file"),
        (("serve", "--listen", "50051"), "expected HOST:PORT"),
        (("train", "allocator", "--device", "tpu"), "unknown device 'tpu'"),
        (("train", "allocator", "--out", "absent/w"), "no such directory"),
        (("bench", "allocate", "--size", "big"), "is not HOSTS_VMS_TENANTS"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(fairhose, arguments, cause):
    printed = fairhose(*arguments, status=2)
    assert cause in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_the_tuning_runs(fairhose):
    tuned = fairhose("train", "prices", "--problems=1", "--generations=1").out
    assert tuned.count("Constants(") == 2
