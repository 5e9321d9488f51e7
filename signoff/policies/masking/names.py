"""Which names are secret."""

import re
from collections.abc import Iterable
from functools import lru_cache

Path = tuple[str, ...]
"""The keys that lead to a value, outermost first."""

# Endings, so that db_password and X-Api-Key are secret while max_tokens is not.
_USUAL = (
    *("password", "passwords", "passwd", "passphrase", "secret", "secrets", "token"),
    *("apikey", "apikeys", "accesskey", "secretkey", "privatekey"),
    *("authorization", "cookie", "cookies", "credential", "credentials"),
)
# Whole names, since a facebook_page_token does let its holder in.
_HARMLESS = re.compile(
    r"(next|prev|previous|start|last)?"
    r"(page|paging|pagination|continuation|continue|cursor|sync|delta|resume|scroll)token"
    r"|(next|prev|previous|starting|nextforward|nextbackward|idempotency|clientrequest"
    r"|max|stop|bos|eos|pad|unk|from|to|buy|sell|base|quote)token"
)
_STEMS = ("pass", "pwd", "secret", "token", "key", "auth", "cookie", "credential")
_LONGEST = 200


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


@lru_cache(maxsize=4096)
def _usual(folded: str) -> bool:
    return folded.endswith(_USUAL) and not _HARMLESS.fullmatch(folded)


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

    def occur_in(self, text: str) -> bool:
        """A quick test, which spares most text the search."""
        text = text.casefold()
        if self._masked:
            text = text.replace("_", "").replace("-", "").replace(" ", "").replace(".", "")
        return any(map(text.__contains__, self._stems))
