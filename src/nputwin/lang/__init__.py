"""The NumPy-like language in which lowerings and rewrite rules are written."""
