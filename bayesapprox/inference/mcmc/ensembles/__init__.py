"""Sampling through emcee. Imported on first use, as emcee loads slowly."""
