import os

import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", params=os.getenv("JAXPOOL_TEST_BACKENDS", "native,xla").split(","))
def backend(request):
    """Each backend that computes all of docs/api.md, on JAX's default device."""
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.getenv("JAXPOOL_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report
