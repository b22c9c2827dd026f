"""The rate allocation problem and its solvers."""
