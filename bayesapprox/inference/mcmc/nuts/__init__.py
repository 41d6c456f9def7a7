"""The No-U-Turn Sampler: one transition, its tuning, and the chains that run side by side."""
