"""Commands that allocate rates, serve them, and train and time the allocators."""
