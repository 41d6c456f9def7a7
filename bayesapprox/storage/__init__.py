"""Saved files, checkpoints and ArviZ."""
