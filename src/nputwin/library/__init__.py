"""Formulas that several dialects share."""
