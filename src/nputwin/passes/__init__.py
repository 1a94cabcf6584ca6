"""Passes from core graph to core graph, for any engine. A pass is a function that returns a new graph."""
