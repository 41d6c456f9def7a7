"""The densities that users build: from a model and data, or from a function."""
