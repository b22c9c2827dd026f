"""Networks of queues."""
