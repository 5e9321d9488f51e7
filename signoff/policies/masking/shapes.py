"""What a word looks like. Where a name does not settle whether it is a secret, this does."""

import re

Span = tuple[int, int]

_PATH = re.compile(r"/|[~@](?:\D*+$|[^/.]*+[/.])|\.\.?/|[A-Za-z]:[\\/]")
_HOST = re.compile(r"\.[A-Za-z]{2,12}(?::\d*+)?$|\d\.\d{1,3}\.\d{1,3}\.\d")  # Or a file.
_BASE64 = re.compile(r"(?=.*[A-Z])(?=.*\d)(?!.*///)(?!.*/[a-z]{3,}/[a-z]{3,})[\w+/]{30,}+=*+")
_ACCOUNT = re.compile(
    r"[A-Z]{0,4}+[\d.,+-]++|[A-Z]{2}\d\d[A-Z]{0,4}+\d{5}[A-Z\d]*+|0x[\da-fA-F]++|[\d:TZ.+-]++"
)
_SHELL = re.compile(r"[\s;|&<>()`'\"\\]|\$[{A-Z_]")
_SAYS_SO = re.compile(
    r"^(?:[sprw]k|tok|key|pat|gh[pousr]|glpat|xox[a-z]|whsec|hf)[-_]|secret|token|passw",
    re.IGNORECASE,
)
_LETTER, _DIGIT, _SYMBOL = re.compile(r"[^\W\d_]"), re.compile(r"\d"), re.compile(r"\w[!@#%^*+=$]")
_RUN = re.compile(r"[^\W_]{6,}")
_WORDS = re.compile(r"\w[\w!#@.,-]*+(?: \w[\w!#@,-]*+){1,7}")
# What makes a few words a sentence or a statement.
_TELLING = re.compile(
    r"\b(?:the|is|are|be|to|of|for|if|not|must|from|where|select|insert|update|delete|drop"
    r"|truncate|alter|grant|rm|kill|sudo|sh|bash|curl|reboot|shutdown)\b",
    re.IGNORECASE,
)


def is_location(word: str) -> bool:
    """A path or a URL, which says where a secret is kept or what is acted on."""
    return "://" in word or "../" in word or bool(_PATH.match(word) and not _BASE64.fullmatch(word))


def is_place(word: str) -> bool:
    """A location, a host, an address or a file."""
    return is_location(word) or bool(
        _HOST.search(word) or ("/" in word and not _BASE64.fullmatch(word))
    )


def is_account(word: str) -> bool:
    """An amount, a date, a reference such as A-1017, an IBAN or a wallet."""
    return bool(_ACCOUNT.fullmatch(word))


def is_plain(word: str) -> bool:
    """One word, which is no flag, and means nothing to a shell."""
    return not word.startswith("-") and not _SHELL.search(word)


def may_be_credential(word: str) -> bool:
    """Neither a word of a language, nor a place, nor an account."""
    if len(word) < 6 or not is_plain(word) or is_place(word) or is_account(word):
        return False
    return bool(_LETTER.search(word)) and bool(
        _DIGIT.search(word)
        or _SYMBOL.search(word)
        or any(len(run) >= 20 for run in _RUN.findall(word))
        or (_SAYS_SO.search(word) and ("-" in word or _SAYS_SO.match(word)) and len(word) > 11)
    )


def looks_generated(word: str) -> bool:
    """A credential that would not pass for the name of a thing, as prod-db-01 does."""
    if len(word) < 8 or not may_be_credential(word):
        return False
    return bool(_SAYS_SO.search(word) or _SYMBOL.search(word)) or any(
        len(run) >= 20 or not (run.isalpha() or run.isdigit()) for run in _RUN.findall(word)
    )


def is_passphrase(text: str) -> bool:
    return bool(_WORDS.fullmatch(text)) and not _TELLING.search(text)
