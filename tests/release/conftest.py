import io
import subprocess
import zipfile

import pytest

from tests.support.stack import ROOT

RELEASE = "2b58c57"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the released package, for PYTHONPATH."""
    command = ["git", "archive", "--format=zip", RELEASE, "signoff"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the git history that holds the release {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder
