"""The control loop, and what connects it to switches, agents, the server and operators."""
