"""JSON values that keep every number exactly as it was written."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Context, Decimal, InvalidOperation
from enum import Enum
from typing import Any

import msgspec

from signoff.errors import InvalidRequest

JSON_STRING = r'"(?>[^"\\]++|\\.)*+"'
MAX_DEPTH = 64
_MAX_EXPONENT = 300  # Rules see numbers as doubles, which end near 1e308.
_TOO_LARGE = 10**_MAX_EXPONENT
_OUT_OF_RANGE = f"a number is out of range: its exponent must be within ±{_MAX_EXPONENT}"
_TOO_DEEP = f"the data is nested more than {MAX_DEPTH} levels deep"


class _Spelled(float):
    """A float that is written back the way it came: 19.90, not 19.9."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _fraction(text: str) -> float | Decimal:
    """Read a number that has a point or an exponent: as a float, unless that would round it."""
    rounded = float(text)
    if repr(rounded) == text:
        return rounded
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError(_OUT_OF_RANGE) from None
    if Decimal(repr(rounded)) != exact:
        return exact
    spelled = _Spelled(rounded)
    spelled.text = text
    return spelled


def _spelling(value: object) -> msgspec.Raw:
    if isinstance(value, _Spelled):
        return msgspec.Raw(value.text)
    raise TypeError(f"{type(value).__name__} is not JSON data")


encode = msgspec.json.Encoder(enc_hook=_spelling, decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(
    enc_hook=_spelling, decimal_format="number", order="sorted"
).encode


def decoder(shape: Any = Any) -> Callable[[bytes | str], Any]:
    """With a msgspec Struct as its shape, it skips every other field."""
    return msgspec.json.Decoder(shape, float_hook=_fraction).decode


decode = decoder()
"""Read JSON that Signoff wrote. Anything from outside goes through `parse`."""


def dumps(value: object) -> str:
    return encode(value).decode()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} appears twice in one object")
    return members


def _whole(text: str) -> int:
    if len(text) > _MAX_EXPONENT + 1:
        raise ValueError(_OUT_OF_RANGE)
    return int(text)


class _NotANumber(ValueError):
    pass


def _no_constant(name: str) -> None:
    raise _NotANumber(f"{name} is not a JSON number")


STRICT = json.JSONDecoder(
    parse_float=_fraction, parse_int=_whole, parse_constant=_no_constant, object_pairs_hook=_unique
)


def parse(text: str, *, first_line: int = 1) -> Any:
    """Read JSON from outside, refusing what two readers could take differently."""
    try:
        return STRICT.decode(text.removeprefix("\N{BYTE ORDER MARK}"))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        raise InvalidRequest(f"malformed JSON at {place}: {error.msg}") from None
    except _NotANumber as error:
        bare = re.sub(JSON_STRING, "", text)  # A string holds no line break.
        line = re.split("NaN|Infinity", bare)[0].count("\n") + first_line
        raise InvalidRequest(f"malformed JSON at line {line}: {error}") from None
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidRequest(f"malformed JSON: {error}") from None


def plain(value: object, _depth: int = 0) -> Any:
    """Copy a Python value as JSON data, or raise ValueError saying why it is none."""
    # The usual cases first: every stored record passes through here.
    if type(value) is str and value.isascii():
        return value
    if type(value) is dict and _depth < MAX_DEPTH:
        return {
            key if type(key) is str and key.isascii() else _key(key): plain(item, _depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, Enum):
        return plain(value.value, _depth)
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise ValueError("text holds half of a surrogate pair") from None
        return str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if _depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list | tuple):
        return [plain(item, _depth + 1) for item in value]
    if not isinstance(value, Mapping):
        raise ValueError(f"a {type(value).__name__} is not JSON data; convert it first")
    return plain(dict(value), _depth)


def _key(key: object) -> Any:
    if not isinstance(key, str):
        raise ValueError("the keys of an object must be text")
    return plain(key)


def _number(value: int | float | Decimal) -> int | float | Decimal:
    if isinstance(value, int):
        if abs(value) >= _TOO_LARGE:
            raise ValueError(_OUT_OF_RANGE)
        return int(value)
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise ValueError("NaN and Infinity are not JSON numbers")
    if isinstance(value, float):
        return value if isinstance(value, _Spelled) else float(value)
    if abs(value.adjusted()) > _MAX_EXPONENT:
        raise ValueError(_OUT_OF_RANGE)
    return int(value) if value.as_tuple().exponent == 0 else _fraction(str(value))


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def amount_of(value: object) -> Decimal | None:
    """The exact value of a number, of a decimal written as text, or of Tenor's Money."""
    if isinstance(value, dict):
        return amount_of(value.get("amount", value.get("value")))
    if is_number(value) or (isinstance(value, str) and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", value)):
        amount = Decimal(str(value))
        return amount if amount.is_finite() else None
    return None


def same(left: object, right: object) -> bool:
    """JSON equality: 5 is 5.0 and key order is free, but true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(v, right[k]) for k, v in left.items())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    if is_number(left) and is_number(right):
        return Decimal(str(left)) == Decimal(str(right))
    return type(left) is type(right) and left == right


def canonical(value: object) -> Any:
    """One form for all the values that are the `same`, to make a digest of."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if is_number(value):
        exact = Decimal(str(value))
        return exact.normalize(Context(prec=len(exact.as_tuple().digits))) if exact else 0
    return value


def lookup(data: object, path: str) -> Any:
    """The value at a dotted path such as `order.total`, or None if nothing is there.

    A key may itself hold dots. Where the path can be read both ways, the result is a list of both,
    which passes for neither: one must not be able to stand in for the other.
    """
    if not isinstance(data, dict):
        return None
    head, _, rest = path.partition(".")
    if not rest or head not in data:
        return data.get(path)
    nested = lookup(data[head], rest)
    return [nested, data[path]] if path in data else nested
