"""The little languages of sed, awk and jq, as far as they are known to run nothing."""

import re

from signoff.policies.shell.findings import Use
from signoff.policies.shell.words import NotUnderstood

# Seds disagree on whether a delimiter inside brackets ends a pattern, so there may be none.
_REGEX = r"""(?>(?!(?P={0}))[^\\\[\n] | \\[^\n]
    | \[\^?+\]?+(?>\[:[a-z]+:\] | (?!(?P={0})|\[[:.=]|\\\])[^\]\n])*+\])*+(?P={0})"""
_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|[+~][0-9]+|\$|(?P<{{0}}>/){_REGEX}I?)"
_SED = re.compile(
    rf"""[ \t\n;]*+(?:{_ADDRESS.format("a")}(?:[ ]*,[ ]*{_ADDRESS.format("b")})?)?[ !]*+
    (?: [{{}}]
      | (?:[=dDgGhHnNpPxz] | [lqQ][ ]*[0-9]*)(?=[ ]*(?:[;}}\n]|\Z))
      | s(?P<s>[/|,\#@:!%_~]){_REGEX.format("s")}(?>(?!(?P=s))[^\\\n]|\\.)*+(?P=s)[gpiImM0-9]*+
        (?:w[ ]*(?P<saved>[^\n]+)|(?=[ ]*(?:[;}}\n]|\Z)))
      | y/[^/\\\n\[]*/[^/\\\n\[]*/
      | [aic](?>[^\\\n]|\\.)++
      | [rR][ ]*(?P<read>[^\n]+)
      | [wW][ ]*(?P<written>[^\n]+)
    )""",
    re.VERBOSE | re.DOTALL,
)


def files_of_sed(script: str) -> list[tuple[Use, str]]:
    found: list[tuple[Use, str]] = []
    script, at = script.rstrip(" \t\n"), 0
    while script[at:].strip(";"):
        if not (command := _SED.match(script, at)):
            raise NotUnderstood("its sed script may run a command")
        if path := command["read"] or command["written"] or command["saved"]:
            found.append(("reads" if command["read"] else "writes", path))
        at = command.end()
    return found


def check_awk(program: str) -> None:
    """Only `print` and `printf` redirect, so a `>` or `|` before the first of them does not."""
    risky = re.search(r"system|getline|ARG[VC]|ENVIRON|SYMTAB|@|\\\n", program)
    if risky or re.search("[|>]", program.partition("print")[2].replace("||", "")):
        raise NotUnderstood("its awk program may run a command or use other files")


def check_jq(program: str) -> None:
    if re.search(r"(?<![.\w])(env|import|include|modulemeta)\b|\$\s*ENV|\.\.env|#", program):
        raise NotUnderstood("its jq program may read the environment or other files")
