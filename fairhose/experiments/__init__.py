"""The demo, scenarios, benchmarks and reports."""
