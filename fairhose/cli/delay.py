"""Commands that predict, score and simulate delay, and train the delay models."""
