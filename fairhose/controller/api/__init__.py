"""What operators ask of a running controller: commands, status and metrics."""
