"""Keeps the bandwidth promises made to tenants of a shared data centre."""
