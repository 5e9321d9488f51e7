"""Finds the copies of known secrets in other text.

The agent chooses what stands under a secret name. So every copy is hidden in what the agent merely
says, but in what it will do, only a copy that looks like a credential.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from urllib.parse import quote, unquote

from signoff.policies.masking import shapes
from signoff.policies.masking.marking import blank, joined
from signoff.policies.masking.shapes import MASKED, Span
from signoff.schemas.values import dumps

_DISTINCTIVE = 9  # A shorter one may equal an amount or a name by chance, and would hide it.
_MOST_SOUGHT = 100  # Each costs a pass over the text. The rest are found only as whole words.
_WORD = re.compile(r"[\w+-]++(?>[.@][\w+-]++)*+")
_URL = re.compile(r"://[^\s/?#\\\"']*+(?P<rest>[^\s\"'`;|<>()]*+)")
_CARRIES = re.compile(r"(?:key|auth|sig|signature|code|session|pass|pwd|pin)=$", re.IGNORECASE)
_JOINED_BEFORE = re.compile(r"(?:[\w/@.\\$]|\w-)$")
_JOINED_AFTER = re.compile(r"[\w/@\\(-]|\.\w|:[\w/]")
_STARTS_COMMAND = re.compile(r"(?:^|[\n;|&(`])\s*+$")


class Repeats:
    def __init__(self, secrets: Collection[str], listed: Collection[str] = ()) -> None:
        """`listed` are those of them that stand under a name which the policy masks."""
        # A value may be quoted inside JSON text or a URL.
        spelled = {form for s in secrets for form in (s, dumps(s)[1:-1], quote(s, safe=""))}
        self._forms = {form for form in spelled if form not in MASKED}
        self._sought = sorted(self._forms, key=lambda form: (-len(form), form))[:_MOST_SOUGHT]
        self._numbers = {s for s in listed if len(s) >= _DISTINCTIVE and shapes.is_long_number(s)}

    def __bool__(self) -> bool:
        return bool(self._forms)

    def anywhere(self, text: str) -> list[Span]:
        spans = []
        for form in self._sought:
            start = text.find(form)
            while start >= 0:
                spans.append((start, start + len(form)))
                start = text.find(form, start + len(form))
        if len(self._forms) > _MOST_SOUGHT:
            spans += [word.span() for word in _WORD.finditer(text) if word[0] in self._forms]
        return spans

    def distinctly(self, text: str) -> bool:
        """Whether a key or a number holds a copy."""
        return any(stop - start >= _DISTINCTIVE for start, stop in self.anywhere(text))

    def opaque(self, copy: str) -> bool:
        """Whether it is something that no sentence of Signoff's would hold by itself."""
        return copy in self._numbers or shapes.may_be_credential(copy)

    def in_notice(self, text: str) -> list[Span]:
        return [span for span in self.anywhere(text) if self.opaque(text[span[0] : span[1]])]

    def in_argument(self, text: str) -> list[Span]:
        """Only credentials, and only in a value that can still be read without them."""
        if not (found := self.anywhere(text)):
            return []
        spans = joined(self._credentials(text, found))
        rest = blank(text, spans).replace(MASKED, "")
        return spans if sum(map(str.isalnum, rest)) >= 3 else []

    def _credentials(self, text: str, found: list[Span]) -> Iterator[Span]:
        urls = [(url.start(), *url.span("rest")) for url in _URL.finditer(text)]
        for start, stop in found:
            copy, lead = text[start:stop], text[max(0, start - 40) : start]
            place = bisect_right(urls, (start,)) - 1
            _, path, end = urls[place] if place >= 0 else (0, 0, 0)
            if start < path:
                continue  # The host.
            if stop <= end:
                if self._in_url(copy, lead):
                    yield start, stop
            elif (
                (copy in self._numbers or shapes.looks_generated(copy))
                and (lead.endswith(" -p") or not _JOINED_BEFORE.search(lead))
                and not _JOINED_AFTER.match(text, stop)
                and (len(copy) >= 16 or not _STARTS_COMMAND.search(lead))
            ):
                yield start, stop

    def _in_url(self, copy: str, lead: str) -> bool:
        """After the host, a credential need not look generated, nor be a word of its own."""
        if "=" in copy.rstrip("=") or shapes.is_place(unquote(copy)) or not shapes.is_plain(copy):
            return False
        long = len(copy) >= 11 and lead.endswith("=") and not shapes.is_account(copy)
        return long or self.opaque(copy) or bool(_CARRIES.search(lead))
