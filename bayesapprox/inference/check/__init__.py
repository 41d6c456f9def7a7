"""Small samples of a posterior, against which a fit measures its own intervals."""
