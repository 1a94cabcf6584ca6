"""Sessions, engines, and the binding of a run's shapes to a plan."""
