"""Quantisers, and quantised layers."""
