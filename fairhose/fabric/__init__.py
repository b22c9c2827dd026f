"""Topology, tenants, routes, demands and their files."""
