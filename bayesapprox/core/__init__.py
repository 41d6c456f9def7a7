"""The parameter space, the density and what it can do, the temperatures, the cost meter, and the errors."""
