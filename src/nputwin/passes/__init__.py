"""Rewrites of core graphs: patterns, the one driver that applies rules, and each engine's pipeline of them."""
