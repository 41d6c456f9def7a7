"""One model on many data sets: reading them, judging one, running them all, and the result."""
