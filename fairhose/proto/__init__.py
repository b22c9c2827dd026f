"""The gRPC contracts, and what crosses the wire."""
