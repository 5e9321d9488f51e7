"""Finds the value that follows a secret's name in a URL, a command or a line of configuration.

The text is the agent's, and may be run by a shell whose reading of the quotes cannot be known here.
So a value ends wherever it could begin to do something, whatever the quotes seem to say.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from signoff.policies.masking import shapes
from signoff.policies.masking.names import Names, fold
from signoff.policies.masking.shapes import Span

SCHEME = re.compile(r"(?i:bearer|basic|token|bot|apikey|api-key|key|negotiate|oauth|ssws) ++")
"""What comes before the credential in an Authorization header."""

_NAME = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]++)"
    r"(?=(?P<close>(?:\\*+[\"'])?+(?:\]|%5[Dd])?+)"
    r"(?P<link>[ \t]*+(?::=|=>|=(?![=~])|:(?![:/]))[ \t]*+| is |[ \t]++))"
)
_ENDS = {"/": "/", "?": "#", "&": "#"}  # After what a name stands, and what then ends its value.
_WORD_BEFORE = re.compile(r"(?<!\w)\w++ $")
_QUOTE = re.compile(r"\\*+[\"']")
_QUOTES = re.compile(r"\\.|(?<=[^\W\d])'(?=[^\W\d])|([\"'])", re.DOTALL)  # Not those in "don't".
_HOST = r"[\w-]{1,253}+(?:\.[A-Za-z\d]{2}|:)"
_WORD_UP_TO = {
    end: re.compile(
        rf"@?+(?:[^\s\"'`;|&<>(){{}}\[\],\\$@\x00-\x1f{end}]++|@(?!{_HOST})"
        r"|\$\$|\$(?![A-Za-z_({\[\"']))*+"
    )
    for end in ("", "/", "#")
}
_IN_QUOTES = re.compile(r"[^\s\"'`\\\x00-\x1f]*+")
_LINE = re.compile(r"[^\n\r\"'\\]{0,200}+")
_RUNS = re.compile(r"[$<>]\(|\$[{\[]|\$IFS")
_REFERENCE = re.compile(r"(?<!\$)\$\{?+([A-Za-z_]\w*+)")
# An operator, and after it what could be a program or a file.
_ACTS = re.compile(r"[;|&<>(][;|&<>(){]*+(?:[a-z_-]{2,}+\d?+(?![^\W_])|[\w-]*+[/.~*?$,])")
_AT_HOST = re.compile(f"@{_HOST}")
_GROUPS = re.compile(r"(?: \d{2,6}+(?![\w/.-]\w)){1,8}")
_COOKIE = re.compile(r"; ?([\w.-]++)=")
_LINE_END = re.compile(r"[ \t]*+(?:$|[\r\n]|\\[rn]|(?<=\s)#)")
_LINE_START = re.compile(r"(?:^|\n|\\n)(?P<indent>[ \t]*+)(?:[-+>#] ?)?$")
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|undefined|yes|no|on|off|required|optional"
    r"|str|string|bytes|int|bool|any|text|secretstr)|[\W_]*+|%s|%\w++%"
)
_SWITCH = re.compile(r"-++(?:no|ask|with|without|show|use|skip|include|reset|all)-")
_CODE = re.compile(r"[A-Za-z_.]++")
_VARIABLE = re.compile(r"[a-z]++(?:[_.]++[a-z]++)++")
# Names that often mean something else, so their value must look the part.
_SHORT_FOR = re.compile(r"(?:^|[_.-])(?:pass|pwd|auth)$", re.IGNORECASE)
_IN_QUERY = re.compile(r"(?:^|-)(?:key|sig|signature)$", re.IGNORECASE)

_USERINFO = re.compile(
    r"://(?P<user>[^\s/?#\\:\"'`;|&<>]*+)(?::(?!\d*+[/?#\\])(?P<rest>[^\s\"'`\\]{1,512}+))?"
)
_BEARER = re.compile(r"\b(?:Bearer|bearer|Basic) ++|(?P<sql>(?i:\bidentified by ))")
_PROGRAM = re.compile(
    r"\b(?:curl\b(?:[^\n;|&]|(?<=\\)\n){0,400}? (?:-u|--user|--proxy-user)[ =]?+"
    r"(?P<quote>[\"']?+)[\w.@+-]*+:"
    r"|(?:mysql\w{0,9}|mariadb)\b[^\n;|&]{0,200}? -p(?! )"
    r"|sshpass -p ?+|(?:docker|podman|az) login\b[^\n;|&]{0,200}? -p ++"
    r"|redis-cli\b[^\n;|&]{0,200}? -a ++)"
)
_PAIR = re.compile(
    r"""\b(?i:name|key)\\{0,7}["']?+ ?[:=] ?\\{0,7}["']?+(?P<name>[\w.-]++)\\{0,7}["']?+"""
    r""",?+\s{0,40}+\\{0,7}["']?+(?i:value)\\{0,7}["']?+ ?[:=] ?"""
)
_ELEMENT = re.compile(r"<(?P<name>[\w.:-]++)>(?P<value>[^\s<>\"'`]++)</(?P=name)>")
_PEM = re.compile(r"PRIVATE KEY-----(?:\r?\n|\\n)((?:[A-Za-z\d+/=]{4,}+(?:\r?\n|\\n))++)-----END")
_NAMELESS = re.compile(r"://|[Bb]earer |Basic |(?i:identified by)|curl|mysql|mariadb|login|redis-")


def may_hold_secret(text: str, names: Names) -> bool:
    return names.occur_in(text) or bool(_NAMELESS.search(text))


def find(text: str, names: Names) -> list[Span]:
    """In no order, and they may overlap."""
    return [span for span in _Search(text, names).spans() if span[0] < span[1]]


class _Search:
    def __init__(self, text: str, names: Names) -> None:
        self.text, self.names = text, names
        self._assigned: list[tuple[str, Span]] = []
        self._used_as_secret: set[int] = set()

    def spans(self) -> Iterator[Span]:
        text, done = self.text, 0
        for found in _NAME.finditer(text):
            if found.start() >= done and (name := self._secret_name(found)):
                done = self._after(found, name)
        yield from self._paired()
        yield from self._nameless()
        # `TOKEN=reboot; $TOKEN` would run what was hidden.
        uses = (use for use in _REFERENCE.finditer(text) if use.start() not in self._used_as_secret)
        used = Counter(use[1] for use in uses)
        for name, (start, stop) in self._assigned:
            if name not in used or shapes.may_be_credential(text[start:stop]):
                yield start, stop

    def _secret_name(self, found: re.Match[str]) -> str | None:
        name, start, names = found["name"], found.start(), self.names
        if names.hides(name) or names.listed(name.rpartition(".")[2]):
            return name
        if found["link"].strip() in ("", "is") and not name[0].isalpha():
            return None
        if _SHORT_FOR.search(name) or (
            self.text[start - 1 : start] in ("?", "&") and _IN_QUERY.search(name)
        ):
            return None if names.shows(name) else name
        before = _WORD_BEFORE.search(self.text, max(0, start - 30), start)  # As in "API key".
        if before and names.hides(both := before[0] + name) and not names.shows(name):
            return None if fold(name).endswith("token") else both
        return None

    def _after(self, found: re.Match[str], name: str) -> int:
        """Note the value that follows a secret's name, if it is one. Returns where it ends."""
        text, link, start = self.text, found["link"], found.end("link")
        lead = text[max(0, found.start() - 80) : found.start()]
        if lead.endswith(("://", "$", "${")) or (link[0] == "=" and link[-1] in " \t"):
            return start  # A host, a variable, or `TOKEN= reboot`.
        if found["close"] and link.strip() in ("", "is"):
            return start
        quote = _QUOTE.match(text, start)
        start = quote.end() if quote else start
        scheme = SCHEME.match(text, start) if link.strip() else None
        start = scheme.end() if scheme else start
        self._used_as_secret.add(start)
        stop = self._quoted(quote, start) if quote else self._word(start, _ENDS.get(lead[-1:], ""))
        reached = stop
        if not quote and start < stop:
            stop = self._several_words(name, lead, link, start, stop)
        value = text[start:stop]
        if _NO_VALUE.fullmatch(value) or shapes.is_location(value):
            return start if "://" not in value and len(value) < 40 else reached
        if not self._is_secret(found, name, lead, value, stop, quote, bool(scheme)):
            return start if len(value) < 40 else reached
        self._assigned.append((name, (start, stop)))
        if fold(name).endswith("cookie") and (quote or lead[-1:] in "\n\"'"):
            while more := _COOKIE.match(text, stop):
                stop = self._word(more.end())
                if text[stop : stop + 1] not in ";\r\n\"'\\":
                    break
                if not shapes.is_location(text[more.end() : stop]):
                    self._assigned.append((more[1], (more.end(), stop)))
        return stop

    def _is_secret(
        self,
        found: re.Match[str],
        name: str,
        lead: str,
        value: str,
        stop: int,
        quote: re.Match[str] | None,
        scheme: bool,
    ) -> bool:
        """Prose and code mention these names too, so the looser the link, the more it takes."""
        link, after = found["link"], self.text[stop : stop + 1]
        listed = self.names.listed(name) or self.names.listed(name.rpartition(".")[2])
        if not quote and (after in ("(", "[") or (link == " = " and _VARIABLE.fullmatch(value))):
            return False
        if not (listed or self.names.hides(name)):
            if _SHORT_FOR.search(name):
                linked = "=" in link or (":" in link and name != "PASS")
                return linked and shapes.may_be_credential(value)
            return len(value) >= 16 and shapes.looks_generated(value)
        likely = shapes.may_be_credential(value) or (
            (listed or fold(name).endswith("password")) and sum(map(str.isdigit, value)) >= 4
        )
        if link.strip() in ("", "is"):
            if name.startswith("-"):
                return not (value.startswith("-") or _SWITCH.match(name) or shapes.is_place(value))
            if quote and (name == "PASSWORD" or link == " is " or lead.endswith("with ")):
                return True
            if listed or link == " is " or fold(name).endswith(("password", "key")):
                return likely and not shapes.is_place(value)
            return len(value) >= 20 and shapes.looks_generated(value)
        if quote:
            return likely or self._opens(quote)
        if scheme and fold(name).endswith("authorization"):
            return True
        if link == "=":  # But not `login(password=given)`.
            keyword = lead[-1:] in ("(", " ") and after in (",", ")") and _CODE.fullmatch(value)
            return not keyword
        if lead.endswith(":") or (link == ":" and lead.endswith("/")):
            return False  # A part of a resource's name.
        if likely or (fold(name).endswith("cookie") and "=" in value):
            return True
        if lead[-1:] in ("'", '"') and not found["close"] and not name.islower():
            return after in (lead[-1], "\\")  # A header, as one argument of a command.
        line = _LINE_START.search(lead)
        if not line or not _LINE_END.match(self.text, stop):
            return False
        code = _CODE.fullmatch(value) and ("." in value or "_" in value or value == name)
        indented = "=" in link and line["indent"] and _CODE.fullmatch(value)
        return not (code or (indented and name != "password"))

    def _word(self, start: int, end: str = "") -> int:
        word = _WORD_UP_TO[end].match(self.text, start)
        stop = word.end() if word else start
        return stop - (stop > start and self.text[stop - 1] == ".")  # The end of a sentence.

    def _several_words(self, name: str, lead: str, link: str, start: int, stop: int) -> int:
        """A number in groups, or a passphrase that fills a line of configuration."""
        text, listed = self.text, self.names.listed(name)
        if listed and text[stop - 1].isdigit() and (groups := _GROUPS.match(text, stop)):
            return groups.end()
        wordy = listed or name.endswith(("password", "passphrase"))
        if wordy and link in (": ", " = ") and _LINE_START.search(lead):
            line = _LINE.match(text, start)
            if line and shapes.is_passphrase(line[0]) and _LINE_END.match(text, line.end()):
                return line.end()
        return stop

    def _quoted(self, quote: re.Match[str], start: int) -> int:
        """All that is between the quotes if it could do nothing outside them, or else one word."""
        text = self.text
        for pattern in (_IN_QUOTES, _LINE):
            inside = pattern.match(text, start)
            if not inside or not text.startswith(quote[0], inside.end()):
                continue
            if pattern is _IN_QUOTES and _inert(inside[0], literal=quote[0] == "'"):
                return inside.end()
            if shapes.is_passphrase(inside[0]) and self._opens(quote):
                return inside.end()
        stop = self._word(start)
        sentence = text[stop : stop + 1] == " " and text[start:stop].isalpha()
        return start if sentence else stop

    def _opens(self, quote: re.Match[str]) -> bool:
        """False for the second quote in `echo "token=" …`."""
        place = bisect_left(self._closing, quote.start())
        return self._closing[place : place + 1] != [quote.start()]

    @cached_property
    def _closing(self) -> list[int]:
        closing, opened = [], None
        for found in _QUOTES.finditer(self.text):
            if found[1] and opened is None:
                opened = found[1]
            elif found[1] and found[1] == opened:
                opened = None
                closing.append(found.start())
        return closing

    def _paired(self) -> Iterator[Span]:
        """`name: API_KEY, value: …` in any notation, and `<password>…</password>`."""
        text, done = self.text, 0
        for pair in _PAIR.finditer(text):
            if (start := pair.end()) >= done and self.names.hides(pair["name"]):
                quote = _QUOTE.match(text, start)
                start = quote.end() if quote else start
                start = scheme.end() if (scheme := SCHEME.match(text, start)) else start
                done = self._quoted(quote, start) if quote else self._word(start)
                if not shapes.is_location(text[start:done]):
                    yield start, done
        for element in _ELEMENT.finditer(text):
            value = element["value"]
            if self.names.hides(element["name"]) and _inert(value) and not shapes.is_place(value):
                yield element.span("value")

    def _nameless(self) -> Iterator[Span]:
        """Places that hold a credential by convention."""
        text = self.text
        if "@" in text:
            for url in _USERINFO.finditer(text):
                yield from self._userinfo(url)
        for pattern in (_BEARER, _PROGRAM):
            done = 0
            for found in pattern.finditer(text):
                if (start := found.end()) < done:
                    continue
                quote = _QUOTE.match(text, start)
                start = quote.end() if quote else start
                if pattern is _PROGRAM and found["quote"]:
                    quote = _QUOTE.match(text, found.start("quote"))
                self._used_as_secret.add(start)
                done = self._quoted(quote, start) if quote else self._word(start)
                value = text[start:done]
                if pattern is _BEARER and not (found["sql"] and quote):
                    if shapes.looks_generated(value):
                        yield start, done
                elif not (value.startswith("-") or shapes.is_location(value)):
                    yield start, done
        for key in _PEM.finditer(text):
            if all(map(shapes.may_be_credential, re.split(r"\r?\n|\\n", key[1])[:-2] or [""])):
                yield key.start(1), key.start(1) + len(key[1].removesuffix("\\n").rstrip())

    def _userinfo(self, url: re.Match[str]) -> Iterator[Span]:
        user, at, _ = url["user"].partition("@")
        rest, start = url["rest"] or "", url.start("rest")
        first = rest.find("@")
        if (at or first >= 0) and len(user) >= 16 and shapes.looks_generated(user):
            yield url.start("user"), url.start("user") + len(user)
        if first < 0:
            return
        # A password may hold an @, so the host follows the last one.
        password = rest[: first + re.split("[/?#]", rest[first:])[0].rindex("@")]
        if host := _AT_HOST.search(password):
            password = password[: host.start()]
        self._used_as_secret.add(start)
        yield start, start + len(password) if _inert(password) else self._word(start)


def _inert(value: str, *, literal: bool = False) -> bool:
    """Whether a word would do nothing even where it is not quoted after all."""
    refers = _REFERENCE.match(value) if literal else _REFERENCE.search(value)
    return not (refers or _RUNS.search(value) or _ACTS.search(value) or _AT_HOST.search(value))
