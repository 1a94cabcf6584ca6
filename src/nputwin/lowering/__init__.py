"""From source nodes to a core graph: types, guards, segments, a device's precision, and who is blamed for an error."""
