"""What each of `signoff doctor`'s checks gives."""

from collections.abc import Iterator

Findings = Iterator[tuple[str, str]]
"""Each is ok, warning or error, and what was found."""
