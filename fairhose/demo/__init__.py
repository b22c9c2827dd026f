"""`fairhose demo`: a noisy neighbour, and a change of route."""
