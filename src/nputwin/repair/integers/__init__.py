"""Repairing a quantised model."""
