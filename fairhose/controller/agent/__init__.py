"""The agent that sets tc shapers on a host."""
