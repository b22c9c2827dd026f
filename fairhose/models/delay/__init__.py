"""The delay models: the default, Steredeg's, and their training."""
