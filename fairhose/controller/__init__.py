"""The control loop, the Ryu app and the host agent."""
