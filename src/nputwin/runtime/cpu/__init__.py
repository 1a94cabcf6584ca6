"""The compiled engine on a CPU."""
