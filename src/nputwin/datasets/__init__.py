"""Folders of samples, and taking a command through them."""
