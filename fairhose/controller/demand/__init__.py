"""From what the counters show, to estimates of demand, to grants and limits."""
