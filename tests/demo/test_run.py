import json
import os


def test_without_root_the_demo_says_why_and_simulates(fairhose, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    printed = " ".join(fairhose("demo", "--out", tmp_path).out.split())
    assert "simulated, because the lab needs" in printed
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["mode"], summary["fallbacks"]) == ("simulated", 0)
    assert (
        summary["victim_mbps_without"]
        < 1
        < summary["victim_min_mbps"]
        < summary["victim_mbps_with"]
    )
    assert 0.85 <= summary["bottleneck_utilisation_with"] <= 1
    page = (tmp_path / "report.html").read_text()
    assert "simulated: no packet was sent" in page
    assert "iperf3 counted" not in page
