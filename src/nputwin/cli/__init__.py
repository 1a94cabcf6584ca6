"""The commands `nputwin` and `nputwin-tosa`. Nothing is imported here, so that each loads only what it needs."""
