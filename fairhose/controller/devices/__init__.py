"""What is installed on switches and hosts, and how it is kept equal to what is wanted."""
