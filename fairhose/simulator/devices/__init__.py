"""Simulated switches and agents, for running the whole controller without a lab."""
