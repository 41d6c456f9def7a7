"""The mode and its curvature among hundreds or thousands of weights, from gradients alone."""
