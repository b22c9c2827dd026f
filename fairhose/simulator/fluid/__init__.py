"""The fluid simulator: the real control loop, with rates in place of packets."""
