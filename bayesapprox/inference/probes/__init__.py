"""Probes for the mass that one climb does not reach: other modes, level regions and far tails."""
