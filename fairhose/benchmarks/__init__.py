"""One module for each `fairhose bench` command, and the few that they share."""
