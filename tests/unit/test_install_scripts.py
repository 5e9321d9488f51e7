"""The install scripts, in a copy, on a PATH that holds stand-ins for the package managers."""

import shutil
import subprocess

import pytest

from tests.support.stack import ROOT


@pytest.fixture
def install(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "my copy/scripts")
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("cat", "dirname", "grep", "ln", "mkdir", "rm"):
        (programs / name).symlink_to(shutil.which(name))

    def run(what, **stand_ins):
        for name, body in stand_ins.items():
            program = programs / name.replace("_", "-")
            program.write_text(f"#!/bin/sh\n{body}\n")
            program.chmod(0o755)
        return subprocess.run(
            [f"scripts/install-{what}.sh"],
            cwd=tmp_path / "my copy",
            env={"PATH": programs, "CDPATH": "."},
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize(("version", "code"), [("6.0.16", 1), ("6.2.0", 0), ("10.0.1", 0)])
@pytest.mark.parametrize("program", ["redis_server", "redis_check_rdb"])
def test_only_a_redis_that_signoff_can_use_counts(install, tmp_path, program, version, code):
    done = install("redis", **{program: f"echo Redis server v={version} sha=0"})

    assert done.returncode == code, done.stderr
    assert ("6.2 or later" in done.stderr) == bool(code)
    adopted = tmp_path / "my copy/.tools/bin/redis-server"
    assert adopted.exists() == (program == "redis_check_rdb" and not code)


def test_homebrew_brings_node_where_there_is_no_npm(install):
    brew = 'test "$*" = "install node" && ln -s new-npm "${0%/*}/npm"'
    done = install("browser", chromium="", brew=brew, new_npm='echo "$@"')

    assert done.returncode == 0, done.stderr
    assert "axe-core@" in done.stderr
