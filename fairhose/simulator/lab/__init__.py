"""The emulated data centre: Mininet and Open vSwitch, inside namespaces of their own."""
