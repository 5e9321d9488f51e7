import os

import pytest
from hypothesis import settings

from tests.support.stack import ROOT, clean_environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_environment = clean_environment()
os.environ.clear()
os.environ.update(_environment)


@pytest.fixture(scope="session")
def outside_data():
    """Other projects' fixtures, which are read in place and are no part of this one."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("Tenor's and Slack's own fixtures are not in ../shared/data")
    return folder
