"""Code generation: a vector language over llvmlite, the compiler with its cache, and the thread pool."""
