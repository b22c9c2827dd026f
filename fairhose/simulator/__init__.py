"""The Mininet lab and the fluid simulator."""
