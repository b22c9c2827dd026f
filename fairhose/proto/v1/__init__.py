"""Version 1 of the contracts. The stubs are compiled by setup.py."""
