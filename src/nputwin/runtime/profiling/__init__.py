"""The time of each step, beside the machine's limits."""
