"""Which names are secret."""

import re
from collections.abc import Iterable
from functools import lru_cache

from signoff.policies.masking import shapes
from signoff.schemas.values import is_number

Path = tuple[str, ...]
"""The keys that lead to a value, outermost first."""

# Endings, so that db_password and X-Api-Key are secret while max_tokens is not.
_USUAL = re.compile(
    r"(?:(?:passwords?|passwd|passphrase|secrets?|apikeys?"
    r"|(?:access|secret|private|account|signing|encryption|master)key)"
    r"(?:string|value|text|binary|data|base|base64|b64|confirm|confirmation|\d)?"
    r"|token|authorization|xauth|cookies?|credentials?)$"
)
# Names that often mean something else, so their value must look the part.
_DOUBTFUL = re.compile(
    r"(?i:(?P<key>key)|(?P<auth>auth(?:header)?|token_?(?:value|string))"
    r"|(?P<password>pwd?|(?-i:(?<![A-Za-z])|(?<=[a-z])(?=P))pass))_*+$"
)
# Whole names, since a facebook_page_token does let its holder in.
_HARMLESS = re.compile(
    r"(next|prev|previous|start|last)?"
    r"(page|paging|pagination|continuation|continue|cursor|sync|delta|resume|scroll)token"
    r"|(next|prev|previous|starting|nextforward|nextbackward|idempotency|clientrequest"
    r"|max|stop|bos|eos|pad|unk|from|to|buy|sell|base|quote)token"
    r"|.*(idempotency|dedupe?|deduplication|sort|primary|foreign|partition|range|row|cache"
    r"|object|s3|file|public|lookup)key|(boarding|season|day|first|second|low|high)pass"
)
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|none|ok|pass(ed)?|fail(ed)?|\W*+|\d{1,3}")
_STEMS = ("pass", "pw", "secret", "token", "key", "auth", "cookie", "credential")
_ONE_NAME = re.compile(r"[\w. -]{1,200}+:?")
_LONGEST = 200


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


@lru_cache(maxsize=4096)
def _usual(folded: str) -> bool:
    return bool(_USUAL.search(folded)) and not _HARMLESS.fullmatch(folded)


@lru_cache(maxsize=4096)
def doubtful(name: str) -> str | None:
    """The kind of secret that it may name."""
    found = _DOUBTFUL.search(name)
    return found.lastgroup if found and not _HARMLESS.fullmatch(fold(name)) else None


class Names:
    """The usual names, with a policy's `mask` and without its `unmask`."""

    def __init__(self, mask: Iterable[str], unmask: Iterable[str]) -> None:
        # In doubt, hide: `mask: [a.b]` covers every b, and `unmask: [a.b]` only the b in an a.
        self._masked = {fold(part) for name in mask for part in (name, name.rpartition(".")[2])}
        self._shown = {tuple(map(fold, name.split("."))) for name in unmask}
        self._shown |= {("".join(path),) for path in self._shown}
        self._stems = (*_STEMS, *self._masked)

    def listed(self, name: str) -> bool:
        """Whether the policy itself masks it."""
        return bool(self._masked) and fold(name[-_LONGEST:]) in self._masked

    def hides(self, name: str, within: Path = ()) -> bool:
        folded = fold(name[-_LONGEST:])
        return folded in self._masked or (_usual(folded) and not self.shows(name, within))

    def shows(self, name: str, within: Path = ()) -> bool:
        """Whether the policy unmasks it."""
        if not self._shown:
            return False
        path = tuple(fold(part[-_LONGEST:]) for part in (*within, name))
        return any(path[-len(shown) :] == shown for shown in self._shown)

    def conceals(self, name: str, value: object, within: Path = ()) -> bool:
        """A switch such as `require_password: false` is no secret, and may matter a lot."""
        return self.hides(name, within) and (not isinstance(value, bool) or self.listed(name))

    def suspects(self, name: str, value: str, within: Path = ()) -> bool:
        """Whether the value makes a secret of a name such as `key`, `auth` or `pwd`."""
        if not (kind := doubtful(name[-_LONGEST:])) or self.shows(name, within):
            return False
        if kind == "password":
            relative = name.lower().endswith("pwd") and "/" in value and value.islower()
            directory = relative or value[:1] == "$" or shapes.is_surely_place(value, "password")
            return not (directory or _SWITCH.fullmatch(value))
        word = shapes.without_scheme(value)
        if kind == "key":
            return shapes.looks_issued(word)
        return len(word) >= 8 and shapes.may_be_credential(word, named=True)

    def pairs(self, name: object, value: object, *, alone: bool, in_list: bool = False) -> bool:
        """Whether it is a secret's value, and not an amount that the agent set a name beside."""
        if not (isinstance(name, str) and _ONE_NAME.fullmatch(name)):
            return False
        if isinstance(value, list):
            return bool(value) and all(self.pairs(name, item, alone=alone) for item in value)
        text = value if isinstance(value, str) else str(value) if is_number(value) else ""
        if not text or shapes.SUBSTITUTES.search(text):
            return False
        if not self.hides(name):
            return alone and self.suspects(name, text) and shapes.looks_generated(text.split()[-1])
        word, alone = shapes.without_scheme(text), alone and " " not in name
        if self.listed(name) and (shapes.is_long_number(word) or (alone and in_list)):
            return True
        if shapes.tells_what_is_done(word):
            return alone and in_list and text is value and text.isdigit() and "pass" in fold(name)
        schemed = word != text and shapes.is_plain(word)
        return alone or schemed or shapes.may_be_credential(word, named=True)

    def occur_in(self, text: str) -> bool:
        """A quick test, which spares most text the search."""
        text = text.casefold()
        if self._masked:
            text = text.replace("_", "").replace("-", "").replace(" ", "").replace(".", "")
        return any(map(text.__contains__, self._stems))
