"""Where the tensors to judge come from: dumps, runtimes and second models."""
