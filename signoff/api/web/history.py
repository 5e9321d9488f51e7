"""Past decisions, and the report."""

from fastapi import APIRouter

from signoff.api.web.pages import HOME

router = APIRouter(prefix=HOME)
