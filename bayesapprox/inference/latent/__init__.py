"""Hierarchies: a few hyperparameters θ, and a latent field x that is nearly Gaussian given θ.

`split` finds the two, with the help of `sparsity`. A `structure` gives the field's Hessian, `differenced` from any
gradient or analytic for `grouped` models. `conditional` finds the field's mode at each θ, `corrections` goes beyond
its Gaussian, and `marginal` makes of those the posterior of θ. `integrate` integrates that, by way of a `surrogate`.
`restarts` looks for other modes. `frames` are coordinates without a funnel, in which `kernel` samples exactly.
"""
