"""From a DataFrame's columns to X and y."""
