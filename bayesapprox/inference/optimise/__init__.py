"""One way to a mode, with the curvature that suits the number of weights."""
