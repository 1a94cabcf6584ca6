"""Number formats as data, with their NumPy casts."""
