"""A network from a user's files: a graph, its traffic, and optionally its routes."""
