"""The inbox's own application, so that its errors are pages and its headers are strict."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from signoff.api.web import decision, grants, history, status, waiting
from signoff.api.web.pages import HOME
from signoff.settings import Settings


def install(app: FastAPI, settings: Settings) -> None:
    """`app.state` has the `store`, the `desk`, the `turns` and the list of what is `waiting`."""
    app.mount(f"{HOME}/static", StaticFiles(packages=[("signoff.api.web", "static")]))
    for pages in (waiting, decision, history, grants, status):
        app.include_router(pages.router, include_in_schema=False)
