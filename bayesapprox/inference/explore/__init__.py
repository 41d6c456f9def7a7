"""The search for other modes, far tails and funnels."""
