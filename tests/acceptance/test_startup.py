"""Each way in loads what it uses and no more. `make bench ONLY=startup` has the times."""

import ast
import gc
import json
import pickle
import subprocess
import sys
from importlib import import_module

import pytest

import signoff
from signoff.cli.loading import for_good
from tests.support.stack import ROOT, Stack

CONFIG = """
roles:
  finance: [ann]
policies:
  refunds:
    rules: [{name: large, when: 'action.arguments.sum > 1', tier: 3}]
    approval: {role: finance}
"""
REQUEST = {"policy": "refunds", "action": {"name": "pay", "arguments": {"sum": 5}}}
NO_CLIENTS = {
    *("anthropic", "cel_expr_python", "celery", "fastapi", "jinja2", "re2", "ruamel"),
    *("signoff.inline", "slack_bolt", "slack_sdk", "structlog", "uvicorn"),
}
NO_LIBRARYS = NO_CLIENTS | {"pydantic_settings", "rich", "typer"}
COMMAND = "from signoff.cli import main; main()"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG, slack=False) as stack:
        yield stack.start()


def loaded(program, *arguments, **options):
    """The modules that a fresh Python holds once the program has run, less the standard ones."""
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules.keys() - before))"
    command = [sys.executable, "-c", f"{listing}; before = set(sys.modules)\n{program}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    names = done.stdout.splitlines()[-1].split()
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


def test_importing_the_package_loads_nothing_else():
    assert loaded("import signoff; assert {*signoff.__all__} < {*dir(signoff)}") == {"signoff"}


def test_the_version_needs_neither_a_command_nor_a_model():
    modules = loaded(COMMAND, "--version")

    assert "typer" in modules
    assert not modules & {*NO_CLIENTS, "pydantic", "redis", "rich", "signoff.cli.output"}


def test_importing_the_client_loads_neither_way_to_reach_signoff():
    assert not loaded("from signoff import Client") & {*NO_LIBRARYS, "httpx2", "redis", "regex"}


@pytest.mark.parametrize(("used", "unused"), [("httpx2", "redis"), ("redis", "httpx2")])
def test_a_client_that_submits_loads_only_its_own_way(stack, used, unused):
    address = (stack.url,) if used == "redis" else (stack.http, stack.token("bot", "refunds"))

    modules = loaded(f"from signoff import Client; Client(*{address}).submit({REQUEST})")

    assert used in modules
    assert not modules & {*NO_LIBRARYS, unused}


@pytest.mark.parametrize("command", ["submit -", "show {id}", "approve {id} --as ann"])
def test_an_everyday_command_loads_no_service(stack, command):
    decision = stack.waiting(stack.client.submit(REQUEST))
    arguments = command.format(id=decision.id).split()

    modules = loaded(COMMAND, *arguments, env=stack.env, input=json.dumps(REQUEST))

    assert "redis" in modules
    assert not modules & NO_CLIENTS


def test_every_name_can_be_loaded_by_many_threads_at_once():
    program = """
import threading, signoff
from concurrent.futures import ThreadPoolExecutor

sys.setswitchinterval(1e-5)
names = [name for name in signoff.__all__ if name != "AnthropicClient"]  # Its SDK takes a second.
together = threading.Barrier(len(names))

def load(name):
    together.wait()
    return getattr(signoff, name)

with ThreadPoolExecutor(len(names)) as pool:
    assert list(pool.map(load, names)) == [getattr(signoff, name) for name in names]
"""
    assert "anthropic" not in loaded(program)


def test_a_pickle_opens_in_a_process_that_has_loaded_nothing(tmp_path):
    (file := tmp_path / "action").write_bytes(pickle.dumps(signoff.Action(name="pay")))
    program = f"""
import pickle, signoff
assert issubclass(signoff.errors.Conflict, Exception)
assert pickle.load(open({str(file)!r}, "rb")) == signoff.Action(name="pay")
"""
    assert "signoff.schemas.actions" in loaded(program)


def test_type_checkers_are_told_of_the_very_names_that_are_loaded():
    told = {}
    for line in ast.parse((ROOT / "signoff/__init__.pyi").read_text()).body:
        if isinstance(line, ast.Assign):
            told[line.targets[0].id] = told[line.value.id]
        else:  # Only `import A as A` makes a name public in a stub.
            told |= {
                one.asname: getattr(import_module(line.module), one.name) for one in line.names
            }

    assert told == {name: getattr(signoff, name) for name in signoff.__all__}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="module 'signoff' has no attribute 'Clinet'"):
        _ = signoff.Clinet


def test_garbage_is_collected_again_after_loading_even_if_that_fails():
    with pytest.raises(ImportError), for_good():
        import_module("signoff.nothing")

    assert gc.isenabled()
