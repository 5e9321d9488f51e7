"""Finds the value that follows a secret's name in a URL, a command or a line of configuration."""

import re
from collections.abc import Iterator
from heapq import merge

from signoff.policies.masking import shapes
from signoff.policies.masking.names import Names, doubtful, fold
from signoff.policies.masking.shapes import MASKED, Span
from signoff.policies.masking.shell import AT_HOST, LINE, QUOTE, REFERENCE, ShellText, inert

_NAME = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]++)"
    r"(?=(?P<close>(?>\\*+[\"'])?+(?>\]|%5[Dd])?+)"
    r"(?P<link>[ \t]*+(?::=|=>|=(?![=~])|:(?![:/]))[ \t]*+| is |[ \t]++))"
)
_ENDS = {"/": "/", "?": "#", "&": "#"}  # After what a name stands, and what then ends its value.
_WORD_BEFORE = re.compile(r"(?<!\w)\w++ $")
_GROUPS = re.compile(r"(?: \d{2,6}+(?![\w/.-]\w)){1,8}")
_PARAMETER = re.compile(r'[a-z_]++=\\*+"[\w\[]')  # Its own name says whether it is secret.
_COOKIE = re.compile(r"; ?([\w.-]++)=")
_LINE_END = re.compile(r"[ \t]*+(?:$|[\r\n]|\\[rn]|(?<=\s)#)")
_LINE_START = re.compile(r"(?:^|\n|\\n)(?P<indent>[ \t]*+)(?:[-+>#] ?)?$")
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|undefined|yes|no|on|off|required|optional"
    r"|str|string|bytes|int|bool|any|text|secretstr)|[\W_]*+|%s|%\w++%"
)
_SWITCH = re.compile(r"-++(?:no|ask|with|without|show|use|skip|include|reset|all)-")
_CODE = re.compile(r"[A-Za-z_.]++")
_VARIABLE = re.compile(r"[a-z]++(?>[_.]++[a-z]++)++")
_IN_QUERY = re.compile(r"[?&](?:[\w-]*-)?(?:key|sig|signature)|.?signature", re.IGNORECASE)
# What leads to the next item of a list, or to the next line of a block in YAML.
_BELOW = r"[ \t]*+(?:\r?\n|\\n)(?:[ \t]*+- |[ \t]++)"
_FIRST_ITEM = re.compile(rf"[\[(]\s*+|(?>[|>][+\d-]{{0,2}}+)?+{_BELOW}")
_NEXT_ITEM = re.compile(rf"(?>\\*+[\"'])?+(?:,\s*+|{_BELOW})")
_ITEM_END = re.compile(rf"\\*+[\"']|[,\])]|{_LINE_END.pattern}")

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
_MARK = r"""\\{0,7}["']?+"""
_NAMED = rf"\b(?i:name|key){_MARK} ?[:=] ?{_MARK}(?P<name>[\w.-]++)"
_VALUED = rf"\b(?i:value){_MARK} ?[:=] ?+"
_AND = rf"{_MARK},?+\s{{0,40}}+{_MARK}"
_PAIRS = (
    re.compile(_NAMED + _AND + _VALUED),
    re.compile(rf"""{_VALUED}(?={_MARK}[^\r\n"'\\,}}]{{1,200}}+{_AND}{_NAMED})"""),
)
_ELEMENT = re.compile(r"<(?P<name>[\w.:-]++)>(?P<value>[^\s<>\"'`]++)</(?P=name)>")
_PEM = re.compile(r"PRIVATE KEY-----(?>\s|\\n)++((?>[A-Za-z\d+/=]{4,}+(?>\s|\\n)++)++)-----END")
_NAMELESS = re.compile(r"://|[Bb]earer |Basic |(?i:identified by)|curl|mysql|mariadb|login|redis-")


def may_hold_secret(text: str, names: Names) -> bool:
    return names.occur_in(text) or bool(_NAMELESS.search(text))


def find(text: str, names: Names) -> list[Span]:
    """In no order, and they may overlap."""
    return [span for span in _Search(text, names).spans() if span[0] < span[1]]


class _Search:
    def __init__(self, text: str, names: Names) -> None:
        self.text, self.names, self._shell = text, names, ShellText(text)
        self._assigned: list[tuple[str, Span]] = []
        self._used_as_secret: set[int] = set()

    def spans(self) -> Iterator[Span]:
        text, done = self.text, 0
        for found in _NAME.finditer(text):
            if found.start() >= done and (name := self._name(found)):
                done = self._after(found, name)
        yield from self._paired()
        yield from self._nameless()
        # `TOKEN=reboot; $TOKEN` would run what was hidden.
        uses = (use for use in REFERENCE.finditer(text) if use.start() not in self._used_as_secret)
        used = {use[1] for use in uses}
        for name, (start, stop) in self._assigned:
            if name not in used or shapes.may_be_credential(text[start:stop]):
                yield start, stop

    def _name(self, found: re.Match[str]) -> str | None:
        """The name, if it may be a secret's."""
        name, start, names = found["name"], found.start(), self.names
        if names.hides(name) or names.listed(name.rpartition(".")[2]):
            return name
        before = _WORD_BEFORE.search(self.text, max(0, start - 30), start)  # As in "API key".
        if before and names.hides(both := before[0] + name) and not names.shows(name):
            return None if fold(name).endswith("token") else both
        linked = found["link"].strip() not in ("", "is") or name[0] == "-"
        signs = name.lower().endswith(("sig", "signature")) and not names.shows(name)
        return name if linked and (signs or doubtful(name[-200:])) else None

    def _after(self, found: re.Match[str], name: str) -> int:
        """Note the value that follows a secret's name, if it is one. Returns where it ends."""
        text, link, start = self.text, found["link"], found.end("link")
        lead = text[max(0, found.start() - 80) : found.start()]
        if lead.endswith(("://", "$", "${")) or (link[0] == "=" and link[-1] in " \t"):
            return start  # A host, a variable, or `TOKEN= reboot`.
        if found["close"] and link.strip() in ("", "is"):
            return start
        if link.strip() and self.names.hides(name) and (first := _FIRST_ITEM.match(text, start)):
            own_line = _LINE_START.search(lead) or lead.endswith((" '", ' "'))
            return self._items(name, first) if own_line or first[0][0] in "[(" else start
        quote, start, stop = self._value(start, _ENDS.get(lead[-1:], ""))
        if credential := self._after_scheme(start, name, lead, link, quote):
            self._assigned.append((name, credential))
            return credential[1]
        reached = stop
        if not quote and start < stop:
            stop = self._several_words(name, lead, link, start, stop)
        value = text[start:stop]
        if _NO_VALUE.fullmatch(value) or shapes.is_location(value):
            return start if "://" not in value and len(value) < 40 else reached
        if not self._is_secret(found, name, lead, (start, stop), quote):
            return start if len(value) < 40 else reached
        self._assigned.append((name, (start, stop)))
        if fold(name).endswith("cookie") and (quote or lead[-1:] in "\n\"'"):
            while more := _COOKIE.match(text, stop):
                stop = self._shell.word_end(more.end())
                if text[stop : stop + 1] not in ";\r\n\"'\\":
                    break
                if not shapes.is_location(text[more.end() : stop]):
                    self._assigned.append((more[1], (more.end(), stop)))
        return stop

    def _value(self, start: int, end: str = "") -> tuple[re.Match[str] | None, int, int]:
        """The quote that opens a value, if any, and where the value starts and stops."""
        quote = QUOTE.match(self.text, start)
        start = quote.end() if quote else start
        self._used_as_secret.add(start)
        return quote, start, self._shell.value_end(quote, start, end)

    def _after_scheme(
        self, start: int, name: str, lead: str, link: str, quote: re.Match[str] | None
    ) -> Span | None:
        """The credential, if the first word of a value only names its kind."""
        text, scheme = self.text, shapes.SCHEME.match(self.text, start)
        assigns = not quote and link.strip() != ":"  # `TOKEN=basic reboot` runs its second word.
        header = fold(name).endswith(("authorization", "auth")) or name[:2] in ("X-", "x-")
        if not (scheme and (scheme["usual"] or (header and not assigns))):
            return None
        start = scheme.end()
        stop = self._shell.value_end(quote, start)
        word = text[start:stop]
        if assigns:
            secret = shapes.looks_generated(word) or text.startswith(MASKED, start)
            return (start, stop) if secret else None
        self._used_as_secret.add(start)
        closed = QUOTE.match(text, stop) and (quote or lead[-1:] in ("'", '"'))
        sure = (closed or (scheme["usual"] and header)) and self.names.hides(name)
        if text.startswith(("$", MASKED), start) or _PARAMETER.match(text, start):
            return start, start
        shaped = shapes.looks_generated if scheme[0].islower() else shapes.may_be_credential
        if sure or shaped(word, named=True):
            return start, start if _NO_VALUE.fullmatch(word) or shapes.is_location(word) else stop
        return None

    def _items(self, name: str, first: re.Match[str]) -> int:
        """A list, or the lines below a name. A shell would run those, so no plain word goes."""
        done = first.start()
        step: re.Match[str] | None = first
        while step:
            _, start, stop = self._value(step.end())
            word = self.text[start:stop]
            if not (shapes.looks_generated(word, named=True) and _ITEM_END.match(self.text, stop)):
                break
            self._assigned.append((name, (start, done := stop)))
            step = _NEXT_ITEM.match(self.text, stop)
        return done

    def _is_secret(
        self, found: re.Match[str], name: str, lead: str, span: Span, quote: re.Match[str] | None
    ) -> bool:
        """Prose and code mention these names too, so the looser the link, the more it takes."""
        start, stop = span
        link, value, after = found["link"], self.text[start:stop], self.text[stop : stop + 1]
        listed = self.names.listed(name) or self.names.listed(name.rpartition(".")[2])
        if not quote and (after in ("(", "[") or (link == " = " and _VARIABLE.fullmatch(value))):
            return False
        if not (listed or self.names.hides(name)):
            if _IN_QUERY.fullmatch(lead[-1:] + name[-99:]):
                return len(value) >= 16 and shapes.looks_generated(value)
            if (name, link) == ("PASS", ": ") or not self.names.suspects(name, value):
                return False
        likely = shapes.may_be_credential(value, named=True) or (
            (listed or fold(name).endswith("password")) and sum(map(str.isdigit, value)) >= 4
        )
        if link.strip() in ("", "is"):
            place = shapes.is_surely_place(value, name)
            if name.startswith("-"):
                return not (value.startswith("-") or _SWITCH.match(name) or place)
            if quote and (name == "PASSWORD" or link == " is " or lead.endswith("with ")):
                return True
            if listed or link == " is " or fold(name).endswith(("password", "key")):
                return likely and not place
            return len(value) >= 20 and shapes.looks_generated(value)
        if quote:
            return likely or self._shell.opens(quote)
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

    def _several_words(self, name: str, lead: str, link: str, start: int, stop: int) -> int:
        """A number in groups, or a passphrase that fills a line of configuration."""
        text, listed = self.text, self.names.listed(name)
        if listed and text[stop - 1].isdigit() and (groups := _GROUPS.match(text, stop)):
            return groups.end()
        wordy = listed or name.endswith(("password", "passphrase"))
        if wordy and link in (": ", " = ") and _LINE_START.search(lead):
            line = LINE.match(text, start)
            if line and shapes.is_passphrase(line[0]) and _LINE_END.match(text, line.end()):
                return stop if shapes.is_sentence(line[0]) else line.end()
        return stop

    def _paired(self) -> Iterator[Span]:
        """`name: API_KEY, value: …` in any notation, and `<password>…</password>`."""
        text, done = self.text, 0
        for pair in merge(*(pattern.finditer(text) for pattern in _PAIRS), key=re.Match.end):
            if pair.end() >= done and self.names.hides(name := pair["name"]):
                quote, start, done = self._value(pair.end())
                start, done = self._after_scheme(start, name, "", ":", quote) or (start, done)
                if self.names.pairs(name, text[start:done], alone=True, in_list=True):
                    yield start, done
        for element in _ELEMENT.finditer(text):
            name, value = element["name"], element["value"]
            if self.names.hides(name) and inert(value) and not shapes.is_surely_place(value, name):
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
                if found.end() < done:
                    continue
                quote, start, done = self._value(found.end())
                if pattern is _PROGRAM and found["quote"]:
                    quote = QUOTE.match(text, found.start("quote"))
                    done = self._shell.value_end(quote, start) if quote else done
                value = text[start:done]
                if pattern is _BEARER and not (found["sql"] and quote):
                    if shapes.looks_generated(value):
                        yield start, done
                elif not (value.startswith("-") or shapes.is_location(value)):
                    yield start, done
        for key in _PEM.finditer(text):
            body = key[1].replace("\\n", "  ").rstrip()
            if all(map(shapes.may_be_credential, body.split()[:-1] or [""])):
                yield key.start(1), key.start(1) + len(body)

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
        if host := AT_HOST.search(password):
            password = password[: host.start()]
        self._used_as_secret.add(start)
        yield start, start + len(password) if inert(password) else self._shell.word_end(start)
