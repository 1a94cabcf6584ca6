"""Graphs, their types and their symbolic extents."""
