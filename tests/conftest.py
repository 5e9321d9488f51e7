import os
from pathlib import Path

import pytest
from hypothesis import settings
from pydantic import SecretStr

from signoff.cli.loading import for_good
from tests.support.browser import chromium
from tests.support.stack import ROOT, clean_environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Kept in the environment, which is all that a parallel run's processes inherit.
_LIVE_KEY = "SIGNOFF_LIVE_ANTHROPIC_API_KEY"
_environment = clean_environment(**{_LIVE_KEY: os.environ.get(_LIVE_KEY)})
os.environ.clear()
os.environ.update(_environment)

# A file goes to one process, so a long one that starts late leaves the others with nothing to do.
_LONGEST = ("recovery", "freezing", "turns", "adapters", "conversation", "up", "airline", "short")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with for_good():  # The SDKs that the tests import define thousands of classes.
        return (yield)


def pytest_collection_modifyitems(items):
    """The longest files first, and the unit tests last, where they fill the gaps."""
    first = {f"test_{name}.py" for name in _LONGEST}
    items.sort(key=lambda test: (test.path.name not in first, test.path.parent.name == "unit"))


@pytest.fixture(scope="session")
def outside_data():
    """Other projects' fixtures, which are read in place and are no part of this one."""
    folder = Path(os.environ.get("UPSTREAM_FIXTURES") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("set UPSTREAM_FIXTURES to a folder with Tenor's and Slack's own fixtures")
    return folder


@pytest.fixture(scope="module")
def browser():
    """Not for the whole run, since Playwright keeps an event loop running in this thread."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def live_anthropic_key():
    if not os.environ.get(_LIVE_KEY):
        pytest.skip(f"set {_LIVE_KEY} to call the real Claude")
    return SecretStr(os.environ[_LIVE_KEY])  # A failing test prints its arguments.
