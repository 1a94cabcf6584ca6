"""Code generation: a vector language that writes LLVM's IR, the compiler with its cache, and the thread pool."""
