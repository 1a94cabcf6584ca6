"""File readers and operator definitions. A dialect is imported only when a model needs it."""
