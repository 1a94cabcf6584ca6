"""The compiled engine on an NVIDIA GPU. CuPy is imported only when one is asked for."""
