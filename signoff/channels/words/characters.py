"""Which characters may stand for themselves, and which would make text lie and are spelled out."""

from collections import Counter

import regex

# Controls, direction marks, zero-width characters and look-alike spaces.
_UNSEEN = r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ ]]"

_EMOJI = r"\p{Extended_Pictographic}"
_CJK = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}\uff01-\uff60]"
_JOINING = "Arab Syrc Mong Deva Beng Guru Gujr Orya Taml Telu Knda Mlym Sinh"
_UNSPACED = "Thai Laoo Khmr Mymr"
_FLAGS = ("gbeng", "gbsct", "gbwls")  # Any other run of tags is hidden text.


def _letter_of(scripts: str) -> str:
    return r"[[\p{L}\p{M}]&&[" + "".join(rf"\p{{scx={s}}}" for s in scripts.split()) + r"]--\p{DI}]"


def _tags(text: str) -> str:
    return "".join(chr(0xE0000 + ord(letter)) for letter in text + "\x7f")


# Where such a character is plain spelling. One at a time, since a run of them can carry a message.
_ORDINARY = "|".join(
    [
        rf"(?<={_EMOJI})[\ufe0e\ufe0f]",
        r"(?<=[0-9#*])\ufe0f(?=\u20e3)",
        rf"(?<={_EMOJI}[\ufe0f\p{{Emoji_Modifier}}]?)\u200d(?={_EMOJI})",
        *(f"(?<=\N{WAVING BLACK FLAG}){_tags(flag)}" for flag in _FLAGS),
        r"(?<=\p{Han})[\ufe00-\ufe02\U000e0100-\U000e01ef]",
        rf"(?<={_CJK})\u3000++|(?<!\u3000)\u3000++(?={_CJK})",
        rf"(?<={_letter_of(_JOINING)})[\u200c\u200d](?![\p{{Latin}}0-9])",
        rf"(?<={_letter_of(_UNSPACED)})\u200b(?={_letter_of(_UNSPACED)})",
    ]
)
_SUSPECT = regex.compile(rf"(?={_UNSEEN})(?:{_ORDINARY}|(?P<unseen>.))", regex.V1 | regex.DOTALL)
_KEPT_BY_A_TEXT_BOX = regex.compile(r"[\p{Zs}\t\n\p{Variation_Selector}]")

# The alphabets that share shapes. Chinese or Arabic beside Latin misleads nobody.
_ALPHABETS = {
    "styled": r"[\p{L}\p{Nl}]&&[\u2100-\u217f\uff21-\uff5a\U0001d400-\U0001d7ff]--[\u2126\u2139]",
    "latin": r"\p{Latin}",
    "cyrillic": r"\p{Cyrillic}",
    # Less the letters of units and formulas, as in 10kΩ, which resemble no Latin one.
    "greek": r"\p{Greek}--[ΓΔΘΛΞΠΣΦΨΩβδζθλμξπσφψ\u2126]",
    "other": r"\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}\p{Tifinagh}\p{Canadian_Aboriginal}",
}
_LETTER = regex.compile("|".join(f"(?P<{k}>[{v}])" for k, v in _ALPHABETS.items()), regex.V1)
_OTHER_THAN = {
    own: regex.compile("|".join(f"[{v}]" for k, v in _ALPHABETS.items() if k != own), regex.V1)
    for own in _ALPHABETS
}
_PASS_FOR_LATIN = frozenset("аеорсухіјѕһӏԁԛԝүАВЕКМНОРСТХІЈЅУΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυχ")
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]++")
# Words joined as in a host or an address. The n of \n is no letter of the word that follows it.
_NAME = regex.compile(
    r"\\(?:[\\bfnrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})|(?P<name>[\p{L}\p{M}\p{N}.@_\-]++)"
)


def visible(text: str, *, keep: str = "") -> str:
    """Spell out each character that would not show as what it is, but for those to `keep`."""
    if text.isascii() and text.isprintable():
        return text
    if _OTHER_THAN["latin"].search(text):
        text = _NAME.sub(lambda found: _unmixed(found[0]) if found["name"] else found[0], text)
    return _SUSPECT.sub(
        lambda found: _spelled(found[0]) if found["unseen"] and found[0] not in keep else found[0],
        text,
    )


def fits_a_text_box(text: str) -> bool:
    """Whether a person could edit it there with nothing in it hidden from them, or lost."""
    suspects = _SUSPECT.finditer(text.replace("\r\n", "\n"))
    return all(not found["unseen"] or _KEPT_BY_A_TEXT_BOX.match(found[0]) for found in suspects)


def _spelled(character: str) -> str:
    escaped = character.encode("unicode_escape").decode()
    return escaped if escaped != character else f"\\u{ord(character):04x}"


def _unmixed(name: str) -> str:
    first = None if name.isascii() else _LETTER.search(name)
    if not (first and _OTHER_THAN[str(first.lastgroup)].search(name)):
        return name
    has_latin = any(found.lastgroup == "latin" for found in _LETTER.finditer(name))

    def word(found: regex.Match[str]) -> str:
        letters = [(one[0], one.lastgroup) for one in _LETTER.finditer(found[0])]
        counts = Counter(alphabet for _, alphabet in letters)
        odd = {letter for letter, alphabet in letters if alphabet != "latin"}
        if not (has_latin and len(letters) > 1 and odd <= _PASS_FOR_LATIN):
            # It is no Latin word in disguise, so the odd letters are those of the fewest.
            usual = max(counts, key=lambda one: (counts[one], one == "latin"), default=None)
            odd = {letter for letter, alphabet in letters if alphabet != usual}
        return "".join(_spelled(letter) if letter in odd else letter for letter in found[0])

    return _WORD.sub(word, name)
