"""What runs on each host: it counts packets, colours them, and sets the tc shapers."""
