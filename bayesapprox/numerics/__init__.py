"""Numerical tools on plain arrays. Nothing here knows about models or posteriors."""
