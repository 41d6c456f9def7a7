"""One loop that samples until the chains have mixed, and the kernels that it can run."""
