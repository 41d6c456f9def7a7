"""One package for each library. It imports the library only when it is given a model, and joins by its `BRIDGES`."""

from bayesapprox.core.registry import registered
from bayesapprox.posteriors.bridge import Bridge

BY_NAME: dict[str, Bridge] = registered(__name__, "BRIDGES")


def bridge_for(model: object) -> Bridge | None:
    return next((bridge for bridge in BY_NAME.values() if bridge.recognises(model)), None)
