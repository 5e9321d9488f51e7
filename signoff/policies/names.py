"""The kinds of name in roles and `people`, told apart by their shape."""

import hashlib
import html
import re
import string
import unicodedata
from functools import lru_cache

import regex

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_MENTION = re.compile(r"<\s*(?:@!?|mailto:)\s*([^<>|\s]+)\s*(?:\|[^<>]*)?>", re.IGNORECASE)
_ADDRESS = re.compile(r'[^\s@<>()|,;:"]+@[\w-]+(?:\.[\w-]+)+')
# With a digit, or at full length, so that WENDY is not taken for one.
_SLACK_ID = re.compile(r"\b(?:[uw]\d[a-z0-9]+|[UW](?=[A-Z]*\d|[A-Z]{8})[A-Z0-9]{2,})\b")
_LIKE_SLACK_ID = re.compile(r"[uw](?=[a-z]*\d|[a-z]{8})[a-z0-9]{2,}")
_PROVIDER_GROUP = "group:"
_SUBJECT = "sso:"
_CLAIMED = "claimed:"


@lru_cache(maxsize=1024)
def spelling(name: str) -> str:
    """A name without its case, and without what makes it a mention: <@U01|ann>, @ann, mailto:."""
    seen = _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(name))).strip()
    mention = _MENTION.search(seen)
    return (mention[1] if mention else seen).casefold().removeprefix("mailto:").lstrip("@ ")


def is_as_spelled(name: str) -> bool:
    """Whether it has nothing, such as a look-alike letter, that `spelling` turns into another."""
    return spelling(name) == _lower(name)


def _lower(text: str) -> str:
    """Of ASCII alone, since the Kelvin sign's lower case is k."""
    return "".join(letter.lower() if letter.isascii() else letter for letter in text)


@lru_cache(maxsize=1024)
def is_address(name: str) -> bool:
    return "@" in (spelled := spelling(name)) and _ADDRESS.fullmatch(spelled) is not None


def is_slack_id(name: str) -> bool:
    return any(spelling(found) == spelling(name) for found in _SLACK_ID.findall(name))


@lru_cache(maxsize=1024)
def may_be_slack_id(name: str) -> bool:
    """It errs towards yes, for the aliases that a decision keeps have lost their case."""
    return bool(re.fullmatch(r"[UW][A-Z0-9]{2,}", name) or _LIKE_SLACK_ID.fullmatch(spelling(name)))


def may_be_group(member: str) -> bool:
    """Whether Slack is asked about it. That has the last word, since SARAH has this shape too."""
    return re.fullmatch(r"S[A-Z0-9]{3,}", member) is not None


def may_be_name(member: str) -> bool:
    """Whether something that may be a group could also be a person, as SARAH and SAM2 could."""
    return member.rstrip(string.digits)[1:].isalpha()


def is_group(member: str) -> bool:
    """Whether it is taken for the id of a Slack user group, where Slack has not said."""
    if not may_be_group(member):
        return False
    # Ids have nine or more random characters. Some have no digit, but those have few vowels.
    letters = member.rstrip(string.digits)
    vowels = sum(letter in "AEIOUY" for letter in letters)
    return not may_be_name(member) or (len(member) >= 9 and 4 * vowels < len(letters))


@lru_cache(maxsize=1024)
def provider_group(member: str) -> str | None:
    """One spelling for a group of the identity provider, or None if this is not one."""
    if not (lowered := _lower(member.strip())).startswith(_PROVIDER_GROUP):
        return None
    return _PROVIDER_GROUP + lowered.removeprefix(_PROVIDER_GROUP).strip()


def subject_name(subject: str) -> str:
    """A name that is this subject's alone. Subjects differ by case, which names do not."""
    readable = re.sub(r"[^a-z0-9@.|_-]", "_", subject.lower())[:100]
    if readable == subject:
        return _SUBJECT + subject
    digest = hashlib.sha256(subject.encode(errors="surrogatepass")).hexdigest()
    return f"{_SUBJECT}{readable}~{digest[:24]}"


def subject_in(name: str) -> str | None:
    """The subject from which `subject_name` made this, but for its case."""
    return name.removeprefix(_SUBJECT).partition("~")[0] if name.startswith(_SUBJECT) else None


def claim_to(name: str) -> str:
    """For a name that someone goes by, with no proof. It can bar them, and admits nobody."""
    return _CLAIMED + spelling(name)


def claimed_in(vouched: str) -> str | None:
    return vouched.removeprefix(_CLAIMED) if vouched.startswith(_CLAIMED) else None
