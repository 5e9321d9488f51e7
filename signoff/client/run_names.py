"""The name of a run, from an id that someone else chose."""

import hashlib

_LONGEST = 200


def run_name(given: object) -> str:
    """One that is too long ends in a digest, so that two that begin alike still differ."""
    name = str(given)
    if len(name) <= _LONGEST:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:32]
    return f"{name[: _LONGEST - len(digest) - 1]}-{digest}"
