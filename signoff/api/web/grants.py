"""The grants that are in force."""

from fastapi import APIRouter

from signoff.api.web.pages import HOME

router = APIRouter(prefix=HOME)
