"""The sweep, the reference, distances, verdicts, scores, and choosing β."""
