"""Text, CSV, YAML and units as people write them. Every reader of a file builds on these."""
