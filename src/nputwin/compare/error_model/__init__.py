"""How far from the float64 result a sound device may be."""
