"""What the commands write: nobody else's files, and what was finished when a signal comes."""

import csv
import signal
import subprocess
import sys
from itertools import islice

import pytest

from fairhose.benchmarks import allocate
from fairhose.models.prices.rule import SHIPPED
from fairhose.simulator.comparison import sweep as sweeps
from tests.models.processes import wait_until_ended
from tests.simulator.scenes import EXAMPLES

NOISY = EXAMPLES / "noisy-neighbour.yaml"
NETWORK = EXAMPLES.parent / "network"
SWEEP = ("sweep", NOISY, "--compare=none", "--vary=seed=1,2,3", "--processes=1")
# Names the workers once the sweep holds its first result.
WATCHED_SWEEP = """
import multiprocessing
from fairhose.cli.main import main
from fairhose.simulator.comparison import sweep

def watched(*arguments, swept=sweep.swept):
    for result in swept(*arguments):
        yield result
        print(*(each.pid for each in multiprocessing.active_children()), flush=True)

sweep.swept = watched
main()
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A signal that no command handles fails the test, and does not end pytest."""
    monkeypatch.chdir(tmp_path)
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    earlier = {n: signal.signal(n, lambda *_: pytest.fail("unhandled signal")) for n in numbers}
    yield
    for number, handler in earlier.items():
        signal.signal(number, handler)


def column(path, name):
    with path.open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def signal_after(monkeypatch, module, name, count, number):
    """Makes one of the module's generators raise the signal after `count` results."""
    real = getattr(module, name)

    def signalling(*arguments):
        results = real(*arguments)
        yield from islice(results, count)
        signal.raise_signal(number)
        yield from results

    monkeypatch.setattr(module, name, signalling)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("simulate", NOISY, "--out=."), "summary.csv"),
        (("simulate", NOISY, "--out=."), "decisions.csv"),
        (("sweep", NOISY, "--out=."), "sweep.csv"),
        (("demo", "--simulate", "--out=."), "report.html"),
        (("demo", "--simulate", "--out=."), "summary.json"),
        (("bench", "allocate", "--out=."), "runs.csv"),
        (("bench", "allocate", "--out=."), "time-quality.png"),
        (("bench", "routing", "--out=."), "measurements.json"),
        (("train", "allocator"), "allocator.safetensors"),
        (("train", "gperfisol"), "gperfisol.safetensors"),
        (("train", "delay", "--out=."), "default.safetensors"),
        (("train", "delay", "--out=."), "default.checkpoint"),
        (("train", "steredeg", "--out=."), "steredeg.safetensors"),
        (("train", "steredeg", "--out=."), "steredeg-wide-3.checkpoint"),
    ],
)
def test_a_users_file_is_named_before_the_work(fairhose, tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    printed = fairhose(*command, status=2)
    assert name in printed.err
    assert "give another --out" in printed.err
    assert not printed.out
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "command",
    [
        ("simulate", NOISY),
        ("bench", "allocate"),
        ("train", "delay"),
        ("delay", "simulate", NETWORK / "backbone.gml", "--traffic", NETWORK / "traffic.csv"),
    ],
)
def test_a_folder_that_cannot_be_written_is_found_before_the_work(fairhose, tmp_path, command):
    (tmp_path / "file").touch()
    printed = fairhose(*command, "--out=file/results", status=2)
    assert "file/results: cannot write the results here" in printed.err
    assert not printed.out


def test_training_replaces_neither_shipped_weights_nor_another_models(fairhose, tmp_path):
    (tmp_path / "shipped").symlink_to(SHIPPED.parent)
    train = ("train", "allocator", "--device=tpu")  # were the path accepted, it would not train
    assert "shipped weights" in fairhose(*train, f"--out=shipped/{SHIPPED.name}", status=2).err
    (tmp_path / "w").write_bytes(SHIPPED.read_bytes())
    assert "will not replace w" in fairhose("train", "gperfisol", "--out=w", status=2).err


def test_simulate_keeps_its_input_and_replaces_its_own_results(fairhose, tmp_path):
    scenario = (EXAMPLES / "replay.yaml").read_text()
    [series] = [path for path in EXAMPLES.glob("*.csv") if path.name in scenario]
    (tmp_path / "s.yaml").write_text(scenario.replace(series.name, "tenants.csv"))
    (tmp_path / "tenants.csv").write_bytes(series.read_bytes())
    assert "tenants.csv" in fairhose("simulate", "s.yaml", "--out=.", status=2).err
    assert (tmp_path / "tenants.csv").read_bytes() == series.read_bytes()
    for regime in ("none", "static"):
        fairhose("simulate", "s.yaml", f"--compare={regime}")
        assert column(tmp_path / "fairhose-results/summary.csv", "regime") == [regime, "oracle"]


def test_a_plot_replaces_only_an_earlier_plot(fairhose, tmp_path):
    (tmp_path / "g.gml").write_text(
        'graph [ rate_mbps 1 buffer_packets 20 node [ id 0 label "a" ] node [ id 1 label "b" ] '
        "edge [ source 0 target 1 ] ]"
    )
    (tmp_path / "t.csv").write_text("src,dst,rate_mbps\na,b,0.4\nb,a,0.2\n")
    simulate = ("delay", "simulate", "g.gml", "--packets=200", "--out=data")
    fairhose(*simulate, "--traffic=absent.csv", status=2)
    fairhose(*simulate, "--traffic=t.csv")
    plot = ("delay", "eval", "data", "--model=mm1k", "--plot=p.svg")
    fairhose(*plot)
    fairhose(*plot)
    assert "<svg" in (tmp_path / "p.svg").read_text()
    (tmp_path / "p.svg").write_text("mine")
    assert "will not replace p.svg" in fairhose(*plot, status=2).err
    assert (tmp_path / "p.svg").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_sweep_keeps_the_finished_one(fairhose, tmp_path, monkeypatch, number):
    out = tmp_path / "fairhose-results"
    fairhose(*SWEEP)
    with monkeypatch.context() as patch:
        signal_after(patch, sweeps, "swept", 1, number)
        assert "after 1 of 3" in fairhose(*SWEEP, status=128 + number).out
    assert column(out / "sweep.csv", "seed") == [*"112233"]
    assert column(out / "sweep-unfinished.csv", "seed") == [*"11"]
    fairhose(*SWEEP)
    assert [path.name for path in out.glob("*.csv")] == ["sweep.csv"]


def test_nohup_is_respected(fairhose, tmp_path, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal_after(monkeypatch, sweeps, "swept", 1, signal.SIGHUP)
    fairhose(*SWEEP)
    assert column(tmp_path / "fairhose-results/sweep.csv", "seed") == [*"112233"]


def test_a_signal_that_comes_twice_does_not_stop_the_saving(fairhose, tmp_path, monkeypatch):
    monkeypatch.setattr("fairhose.cli.interrupts._REPEAT_S", 600)
    signal_after(monkeypatch, allocate, "measure", 2, signal.SIGTERM)
    signal_after(monkeypatch, allocate, "as_csv", 0, signal.SIGTERM)
    fairhose("bench", "allocate", "--size=16_4_4", "--solvers=greedy", "--out=.", status=143)
    assert column(tmp_path / "runs-unfinished.csv", "solver") == ["greedy"] * 2


@pytest.mark.slow
def test_sigterm_saves_a_sweeps_results_and_ends_its_busy_workers(tmp_path):
    command = ["sweep", NOISY, "--vary=duration=99000s,20s,99001s", "--processes=2", "--out=."]
    with subprocess.Popen(
        [sys.executable, "-c", WATCHED_SWEEP, *command], stdout=subprocess.PIPE
    ) as sweep:
        workers = [int(pid) for pid in sweep.stdout.readline().split()]
        sweep.terminate()
        wait_until_ended([sweep.pid, *workers])
    assert (sweep.returncode, len(workers)) == (143, 2)
    assert column(tmp_path / "sweep.csv", "duration") == ["20s"] * 4
