"""The operators of detection and recurrent models, and moves."""

__all__: list[str] = []
