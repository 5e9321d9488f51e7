"""Searching history, and reading trails."""

from fastapi import APIRouter

router = APIRouter(tags=["history"])
