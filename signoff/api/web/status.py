"""For operators: how Signoff is doing, and pausing."""

from fastapi import APIRouter

from signoff.api.web.pages import HOME

router = APIRouter(prefix=HOME)
