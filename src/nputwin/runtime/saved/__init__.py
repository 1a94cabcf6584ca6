"""Plans that are kept on disk, so that a later process need not read, lower or plan the model."""
