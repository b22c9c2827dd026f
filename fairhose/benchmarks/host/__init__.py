"""`fairhose bench host`: the agent on this machine's own kernel, at gigabits."""
