"""Scenario files: a fabric, its workloads, and timed events."""
