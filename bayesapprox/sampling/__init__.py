"""Sampling through emcee: moves, self-tuning ensembles, and annealing. Imported on first use, as emcee loads slowly."""
