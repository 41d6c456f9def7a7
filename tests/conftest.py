import contextlib
import os
from importlib.util import find_spec

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="module")
def uncompiled():
    """PyTensor without its C compiler, which takes far longer than a small model's whole test."""
    with contextlib.ExitStack() as stack:
        if find_spec("pytensor"):
            import pytensor

            stack.enter_context(pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""))
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry each time that JAX compiles."""
    from jax import monitoring

    found = []

    def listener(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    monitoring.register_event_duration_secs_listener(listener)
    yield found
    monitoring.unregister_event_duration_listener(listener)
