"""The default delay model, its training data, and scoring it beside other methods."""
