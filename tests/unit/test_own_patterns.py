"""Signoff's own patterns mean the same on every Python that it supports.

Before 3.11.5, as in Debian 12, `re` goes on from the wrong place when a turn of `(?:...)*+` fails
half way, so that masking would hide a `$(command)`. With `(?>...)*+` every version rewinds.
"""

import ast
import json
import re
import subprocess
import sys
from re import _parser

import pytest

from tests.support.stack import ROOT

IMPORT_ALL = """
import importlib, json, re, sys

def recording(pattern, flags=0, compile=re.compile):
    if sys._getframe(1).f_globals["__name__"].startswith("signoff"):
        print(json.dumps([pattern if isinstance(pattern, str) else pattern.decode(), flags]))
    return compile(pattern, flags)

re.compile = recording
for module in sys.argv[1:]:
    importlib.import_module(module)
"""
REWOUND = {"LITERAL", "NOT_LITERAL", "IN", "ANY", "ATOMIC_GROUP"}


def own_patterns():
    """Those that are compiled on import, however they are put together, and those in calls."""
    modules = []
    for path in sorted((ROOT / "signoff").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Import(names=[ast.alias(name="re")]):
                    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
                    modules.append(name.removesuffix(".__init__"))
                case ast.Call(
                    func=ast.Attribute(value=ast.Name(id="re"), attr=function),
                    args=[ast.Constant(value=str(pattern)), *_],
                ) if function != "escape":
                    yield pattern, 0
    compiled = subprocess.check_output([sys.executable, "-c", IMPORT_ALL, *modules], text=True)
    yield from map(json.loads, compiled.splitlines())


def is_misread(part):
    if not isinstance(part, tuple | list | _parser.SubPattern):
        return False
    if len(part) and part[0] is _parser.POSSESSIVE_REPEAT:
        turn = part[1][2]
        if len(turn) != 1 or turn[0][0].name not in REWOUND:
            return True
    return any(map(is_misread, part))


@pytest.mark.parametrize("pattern", ["(?:ab?c)*+", "x|(?=(a)++)", "(?>(?:a|bc)?+)*+", "(?:ab){2}+"])
def test_a_possessive_group_is_found_wherever_it_stands(pattern):
    assert is_misread(_parser.parse(pattern))


def test_a_group_that_repeats_possessively_is_atomic():
    patterns = list(own_patterns())
    assert len(patterns) > 100
    assert [text for text, flags in patterns if is_misread(_parser.parse(text, flags))] == []
    assert re.match("(?>ab?c)*+", "aca")[0] == "ac"
