"""The operators of detection and recurrent models."""
