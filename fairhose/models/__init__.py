"""The GNNs, their training and their shipped weights."""
