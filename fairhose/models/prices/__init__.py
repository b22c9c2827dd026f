"""The default allocator: a GNN on the pair-link graph that learns how link prices should move."""
