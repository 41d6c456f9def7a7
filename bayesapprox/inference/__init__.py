"""Modes and the search for them, and the samplers."""
