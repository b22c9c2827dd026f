"""The DataNet files of the Graph Neural Networking challenges of 2020, 2021 and 2022."""

# The labels cut each packet's delay to this many time units before averaging.
DELAY_CAP = 20.0
