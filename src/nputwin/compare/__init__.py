"""Finding the operator where a device's results go wrong."""
