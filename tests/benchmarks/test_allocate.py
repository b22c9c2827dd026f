import csv


def test_the_benchmark_scores_every_solver_on_the_same_problems(fairhose, tmp_path):
    printed = fairhose("bench", "allocate", "--size=16_16_8", "--problems=2", "--out", tmp_path)
    runs = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert len({run["solver"] for run in runs}) == 6
    assert {run["broken"] for run in runs} == {"0"}
    worst = {
        name: min(float(r["quality"]) for r in runs if r["solver"] == name)
        for name in ("gnn", "greedy")
    }
    assert worst["greedy"] < 0.99 < worst["gnn"]
    assert "lp-highs" in printed.out
    assert (tmp_path / "time-quality.png").read_bytes().startswith(b"\x89PNG")
