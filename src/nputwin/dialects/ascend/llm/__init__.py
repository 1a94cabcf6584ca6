"""The operators of language models."""
