"""What only a device refuses."""
