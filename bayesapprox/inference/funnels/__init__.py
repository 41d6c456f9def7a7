"""Coordinates without funnels for the general samplers, where the `latent` package cannot serve.

That package handles any hierarchy, but it needs a gradient and a smooth density, and it solves for the field's mode at
every θ. The maps here assume a form for the scales. In return they need no gradient, and call no density once they are
fitted, so emcee and NUTS can afford them at every step.
"""
