"""A lookup's URL and headers. A request can fill a path segment or a query value, and no more."""

import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

MAX_LENGTH = 4000
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_HOLE = re.compile(r"(?<!\$)\{((?:[^{}]|\{[^{}]*\})*)\}")
_PAST_THE_HOST = re.compile(r"https?://[^/?#]+[/?]", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class BadAddress(ValueError):
    """Its message quotes neither the request nor the environment."""


def holes_in(template: str) -> list[str]:
    """The CEL between each pair of braces."""
    return [hole.strip() for hole in _HOLE.findall(template)]


def variables_in(*templates: str) -> list[str]:
    literals = (piece for template in templates for piece in _HOLE.split(template)[::2])
    return list(dict.fromkeys(name for piece in literals for name in _VARIABLE.findall(piece)))


def check_url(template: str) -> None:
    """Raises BadAddress for what would be wrong whatever the environment holds."""
    literals = _HOLE.split(template)[::2]
    if re.search(r"[{}]", _VARIABLE.sub("", "_".join(literals))):
        raise BadAddress("a brace is unmatched; write {CEL} for a value, or ${NAME} for a variable")
    if start := _VARIABLE.match(literals[0]):
        literals[0] = "https://host" + literals[0][start.end() :]
    _check([_VARIABLE.sub("x", piece) for piece in literals])


def check_header(name: str, template: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise BadAddress("this is no name for a header")
    if re.search(r"\{[\w.]+\}|\$\{", _VARIABLE.sub("", template)):
        raise BadAddress("a header takes ${NAME} from the environment, and nothing from a request")


def _check(literals: list[str]) -> None:
    whole = "_".join(literals)
    if not _PAST_THE_HOST.match(whole + "/"):
        raise BadAddress("the URL must start with http:// or https://, and a host")
    if len(literals) > 1 and not _PAST_THE_HOST.match(literals[0]):
        raise BadAddress("a request must not choose the host; put each {…} after its first /")
    if "#" in whole or "@" in re.split("[/?]", whole)[2]:
        raise BadAddress("the URL must have neither a # nor a login; send that in headers")
    for count in range(1, len(literals)):
        _, mark, query = "_".join(literals[:count]).partition("?")
        if mark and "=" not in query.rpartition("&")[2]:
            raise BadAddress("a request must not name a query's parameter; write name={…}")


def url_for(template: str, value_of: Callable[[str], str]) -> str:
    pieces = _HOLE.split(template)
    literals = [_expanded(piece) for piece in pieces[::2]]
    _check(literals)
    url, filled = literals[0], []
    for hole, literal in zip(pieces[1::2], literals[1:], strict=True):
        if "?" not in url:
            filled.append(url.count("/"))
        url += quote(value_of(hole.strip())[: MAX_LENGTH + 1], safe="") + literal
    if len(url) > MAX_LENGTH:
        raise BadAddress(f"its URL would be longer than {MAX_LENGTH:,} characters")
    segments = url.partition("?")[0].split("/")
    for place in filled:
        # Encoding is not enough: some proxies decode a path, even twice, before they resolve it.
        steps = re.split(r"[/\\;]", unquote(unquote(segments[place])))
        if {".", ".."} & set(steps):
            raise BadAddress("a value would lead out of its URL's path")
    return url


def headers_for(templates: Mapping[str, str]) -> dict[str, str]:
    headers = {name: _expanded(template).strip() for name, template in templates.items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise BadAddress(f"its header {name} holds more than printable ASCII")
    return headers


def setting(name: str) -> str:
    """Empty if it is not set."""
    return os.environ.get(name, "").strip()


def _expanded(text: str) -> str:
    for name in _VARIABLE.findall(text):
        if not setting(name):
            raise BadAddress(f"the environment variable {name} is not set")
    return _VARIABLE.sub(lambda found: setting(found[1]), text)
