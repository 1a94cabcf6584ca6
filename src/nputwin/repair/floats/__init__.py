"""Repairing a model for float16 or bfloat16."""
