"""One decision, and the answers to it."""

from fastapi import APIRouter

from signoff.api.web.pages import HOME

router = APIRouter(prefix=HOME)
