"""Which spine carries each pair of hosts: placement, the gate, and rollback."""
