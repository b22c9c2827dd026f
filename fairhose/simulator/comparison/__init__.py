"""One scenario under several regimes, and the tables that compare them."""
