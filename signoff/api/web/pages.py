"""Turns templates into pages. Whatever a template prints is escaped."""

import hashlib
import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from signoff.channels import words

if TYPE_CHECKING:
    from signoff.api.web.visitors import Visitor

HOME = "/inbox"

_BETWEEN_WORDS = re.compile(r"(?<=[_./:])(?=[^\W_])|(?<=[a-z])(?=[A-Z])")
_FIRST = ("base", "parts", "problem", "waiting", "waiting_list", "waiting_group", "waiting_parts")


@cache
def _static(name: str) -> str:
    """The address changes with the content, so a browser may keep the file for good."""
    content = (files("signoff.api.web") / "static" / name).read_bytes()
    return f"{HOME}/static/{name}?v={hashlib.sha256(content).hexdigest()[:10]}"


def _time_left(deadline: datetime) -> str:
    """inbox.js keeps it running, in the same words."""
    seconds = int((deadline - datetime.now(UTC)).total_seconds())
    if seconds <= 0:
        return "time is up"
    if seconds < 60:
        return f"{seconds} s left"
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    parts = ((days, "d"), (hours, "h")) if days else ((hours, "h"), (minutes, "min"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count) + " left"


templates = Environment(
    loader=PackageLoader("signoff.api.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"static": _static, "words": words}
templates.filters |= {"n": "{:,}".format, "prose": words.prose, "time_left": _time_left}
templates.filters["pieces"] = _BETWEEN_WORDS.split


def prepare() -> None:
    """Compile the first page, which would take longer than drawing it, and the page for errors."""
    for name in _FIRST:
        templates.get_template(f"{name}.html")


def fragment(template: str, **context: Any) -> str:
    """Half of a surrogate pair, which JSON allows, is spelled out."""
    text = templates.get_template(template).render(context)
    return text.encode(errors="backslashreplace").decode()


def page(
    template: str, visitor: "Visitor | None", *, status: int = 200, **context: Any
) -> HTMLResponse:
    notices = visitor.notices() if visitor else []
    context |= {"visitor": visitor, "notices": notices, "drawn_at": datetime.now(UTC)}
    return HTMLResponse(fragment(template, **context), status)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
