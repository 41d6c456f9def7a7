"""Importance sampling: heavy-tailed proposals, and weighted independent points that test themselves."""
