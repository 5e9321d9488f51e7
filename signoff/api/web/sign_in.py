"""Signing in by a link, and signing out."""

from fastapi import APIRouter, Request, Response

from signoff.api.web import cookies
from signoff.api.web.pages import HOME, go_to, page
from signoff.api.web.problems import sign_in_page
from signoff.api.web.visitors import Visiting
from signoff.store import logins

router = APIRouter()


def welcome(request: Request, secret: str, then: str = HOME) -> Response:
    """Give the browser its new login, and end the one that it had."""
    state = request.app.state
    if old := cookies.read(request, "login"):
        logins.end(state.store, old)
    response = go_to(then)
    cookies.write(request, response, "login", secret, state.settings.login_lifetime)
    return response


def _spent(request: Request) -> Response:
    said = "A link signs in only once. This one was used, has expired, or was not copied whole."
    return sign_in_page(request, 410, title="This link no longer works", message=said)


@router.get(logins.LINK_PATH + "/{link}")
def offer(request: Request, link: str) -> Response:
    """Chat programs fetch the links that they see, so this uses nothing up."""
    if (login := logins.read_link(request.app.state.store, link)) is None:
        return _spent(request)
    response = page("link.html", None, name=login.name)
    # Or a proxy would log the unused link as the referrer of the page's styles.
    response.headers["Referrer-Policy"] = "strict-origin"
    return response


@router.post(logins.LINK_PATH + "/{link}")
def use(request: Request, link: str) -> Response:
    state = request.app.state
    secret = logins.use_link(state.store, link, state.settings.login_lifetime)
    return welcome(request, secret) if secret else _spent(request)


@router.post(f"{HOME}/sign-out")
def sign_out(request: Request, visitor: Visiting) -> Response:
    logins.end(visitor.store, visitor.secret)
    response = go_to(f"{HOME}/signed-out")
    cookies.clear(request, response, "login")
    return response


@router.get(f"{HOME}/signed-out")
async def signed_out(request: Request) -> Response:
    if cookies.read(request, "login"):  # They have signed in again, and come back by its history.
        return go_to(HOME)
    return sign_in_page(request, 200, message="You are signed out.")
