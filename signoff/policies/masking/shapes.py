"""What a word looks like. Where a name does not settle whether it is a secret, this does."""

import re

Span = tuple[int, int]
MASKED = "[masked]"

FILE = r"(?:json|ya?ml|txt|csv|sql|log|html?|xml|toml|pdf|png|tar|gz|pem|env|py|sh)"
DOMAIN = r"(?:com|net|org|edu|gov|io|dev|ai|co|uk|de|ru|cn|xyz|cloud|internal|local|example)"
"""Endings that make a word a host wherever it stands. Others may be `public.users`."""
SCHEME = re.compile(
    r"(?:(?P<usual>(?i:bearer|basic|token|bot|api-?key|key|negotiate|oauth|ssws))"
    r"|[A-Za-z]{2,20}+\d?+(?>-[A-Za-z]{1,20}+\d{0,3}+){0,3}+) ++"
)
"""What may come before the credential in a header. Each service may name its own."""
SUBSTITUTES = re.compile(r"\$[({]|`.*`|^\$[A-Za-z_]\w*+$", re.DOTALL)

_FAMILIAR = re.compile(rf"(?i:\.(?:{FILE}|{DOMAIN}))(?:$|[:/])|\d\.\d{{1,3}}\.\d{{1,3}}\.\d")
_PATH = re.compile(r"/|[~@](?:\D*+$|[^/.]*+[/.])|\.\.?/|[A-Za-z]:[\\/]")
_HOST = re.compile(r"\.[A-Za-z]{2,12}(?::\d*+)?$|\d\.\d{1,3}\.\d{1,3}\.\d")  # Or a file.
_BASE64 = re.compile(
    r"(?=.*[A-Z])(?!.*///)(?!.*/[a-z]{3,}/[a-z]{3,})(?:(?=.*\d)[\w+/]{30,}+=*+|[\w+/]{10,}+=++)"
)
_ACCOUNT = re.compile(
    r"[A-Z]{0,4}+[\d.,+-]++|[A-Z]{2}\d\d[A-Z]{0,4}+\d{5}[A-Z\d]*+|0x[\da-fA-F]++|[\d:TZ.+-]++"
    r"|(?:[A-Z]{2,4}+ ?|\W)?\d[\d.,_ ]*+(?:[eE]\+?\d++|[A-Z]{3,4}|[kKmM]|\W|(?<= )\w++)?"
)
_SHELL = re.compile(r"[\s;|&<>()`'\"\\]|\$[{A-Z_]")
_ISSUED = re.compile(r"(?:[sprw]k|tok|gh[pousr]|glpat|xox[a-z]|whsec|hf)[-_]|A[KS]IA|AIza|eyJ")
_SAYS_SO = re.compile(rf"^(?:{_ISSUED.pattern}|(?:key|pat)[-_])|secret|token|passw", re.IGNORECASE)
_SCRAMBLED = re.compile(r"[A-Za-z]\d++[A-Za-z]++\d|[a-z][A-Z]{2}[a-z]")
_LETTER, _DIGIT, _SYMBOL = re.compile(r"[^\W\d_]"), re.compile(r"\d"), re.compile(r"\w[!@#%^*+=$]")
_GROUPED = re.compile(r"[A-Z\d]++(?>[ -][A-Z\d]++)*+")
_RUN = re.compile(r"[^\W_]{6,}")
_WORDS = re.compile(r"\w[\w!#@.,-]*+(?: \w[\w!#@,-]*+){1,15}")
_SENTENCE = re.compile(r"(?i)\b(?:the|is|are|be|to|of|for|if|not|must|from|where|your?|at|with)\b")
_STATEMENT = re.compile(
    r"(?i)\b(?:select|insert|update|delete|drop|truncate|alter|grant"
    r"|rm|kill|sudo|sh|bash|curl|reboot|shutdown)\b"
)


def is_location(word: str) -> bool:
    """A path or a URL, which says where a secret is kept or what is acted on."""
    return "://" in word or "../" in word or bool(_PATH.match(word) and not _BASE64.fullmatch(word))


def is_place(word: str) -> bool:
    """A location, a host, an address or a file."""
    return is_location(word) or bool(
        _HOST.search(word) or ("/" in word and not _BASE64.fullmatch(word))
    )


def is_surely_place(word: str, name: str = "") -> bool:
    """After a secret's name, a dot or a slash may be part of the secret, as in Summer.Rain."""
    if is_location(word) or _FAMILIAR.search(word):
        return True
    return "pass" not in name.lower() and is_place(word) and word.islower() and not _mixes(word)


def is_account(word: str) -> bool:
    """An amount, a date, a reference such as A-1017, an IBAN or a wallet."""
    return bool(_ACCOUNT.fullmatch(word))


def is_plain(word: str) -> bool:
    """One word, which is no flag, and means nothing to a shell."""
    return not word.startswith("-") and not _SHELL.search(word)


def may_be_credential(word: str, *, named: bool = False) -> bool:
    """Neither a word of a language, nor a place, nor an account."""
    place = is_surely_place if named else is_place
    if len(word) < 6 or not is_plain(word) or place(word) or is_account(word):
        return False
    return bool(_LETTER.search(word)) and bool(
        _DIGIT.search(word)
        or _SYMBOL.search(word)
        or any(len(run) >= 20 for run in _RUN.findall(word))
        or (_SAYS_SO.search(word) and ("-" in word or _SAYS_SO.match(word)) and len(word) > 11)
    )


def looks_generated(word: str, *, named: bool = False) -> bool:
    """A credential that would not pass for the name of a thing, as prod-db-01 does."""
    if len(word) < 8 or not may_be_credential(word, named=named):
        return False
    cased = named and word not in (word.lower(), word.upper())
    return bool(cased or _SAYS_SO.search(word) or _SYMBOL.search(word)) or _mixes(word)


def _mixes(word: str) -> bool:
    return any(len(run) >= 20 or not (run.isalpha() or run.isdigit()) for run in _RUN.findall(word))


def looks_issued(word: str) -> bool:
    """A service's key, which would not pass for a record's, as customer20240101 does."""
    if _ISSUED.match(word):
        return len(word) >= 10 and may_be_credential(word, named=True)
    scrambled = any(len(run) >= 12 and _SCRAMBLED.search(run) for run in _RUN.findall(word))
    return scrambled and ":" not in word and may_be_credential(word)


def without_scheme(value: str) -> str:
    """`abc123`, of `Bearer abc123`."""
    scheme = SCHEME.match(value)
    rest = value[scheme.end() :] if scheme else value
    return rest if scheme and (scheme["usual"] or may_be_credential(rest, named=True)) else value


def is_long_number(text: str) -> bool:
    return bool(_GROUPED.fullmatch(text)) and sum(map(str.isdigit, text)) >= 8


def is_passphrase(text: str) -> bool:
    return bool(_WORDS.fullmatch(text)) and not _STATEMENT.search(text)


def is_sentence(text: str) -> bool:
    return bool(_SENTENCE.search(text))


def tells_what_is_done(value: str) -> bool:
    """An amount, an account, a place or a command."""
    words = value.split()
    if len(words) > 1 and (_STATEMENT.search(value) or any(word[0] == "-" for word in words)):
        return True
    return is_account(value) or any(is_surely_place(w.strip("<>,;"), "password") for w in words)
