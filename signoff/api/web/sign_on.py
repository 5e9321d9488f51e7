"""Signing in through the identity provider."""

import re
import secrets

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from signoff.api.web import cookies, no_role
from signoff.api.web.pages import HOME, go_to
from signoff.api.web.problems import sign_in_page
from signoff.api.web.provider import CALLBACK, Account, Provider, SignOnFailed, refusal
from signoff.api.web.sign_in import welcome
from signoff.channels.words import prose
from signoff.logs import log
from signoff.policies.names import claim_to, spelling, subject_name
from signoff.schemas.decision import SYSTEM
from signoff.schemas.values import dumps
from signoff.store import grants, logins, sign_ons

router = APIRouter()

# No dot in the path, so it cannot climb out of the inbox.
_PAGE = re.compile(rf"{HOME}(?!/oidc|/sign)(/[\w-]+)*(\?[!-~]*)?", re.ASCII)


def _failed(request: Request, error: SignOnFailed, then: str) -> Response:
    log.warning("sign-on failed", error=str(error))
    title = "You could not be signed in"
    return sign_in_page(request, error.status, then=then, title=title, message=str(error))


@router.get(f"{HOME}/oidc/start")
async def start(request: Request, then: str = HOME) -> Response:
    provider: Provider = request.app.state.provider
    then = then if len(then) <= 500 and _PAGE.fullmatch(then) else HOME
    # Kept from an earlier attempt, which may be open in another tab.
    browser = cookies.read(request, "sign-on") or secrets.token_urlsafe(32)
    state, attempt = await run_in_threadpool(sign_ons.begin, request.app.state.store, browser, then)
    try:
        response = go_to(await provider.address(state, attempt.nonce, attempt.verifier))
    except SignOnFailed as error:
        return _failed(request, error, then)
    cookies.write(request, response, "sign-on", browser, sign_ons.ATTEMPT_LASTS)
    return response


@router.get(CALLBACK)
async def finish(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
    provider: Provider = request.app.state.provider
    browser = cookies.read(request, "sign-on")
    attempt = await run_in_threadpool(sign_ons.take, request.app.state.store, browser, state)
    try:
        if error:
            raise refusal(error)
        if attempt is None or not code:
            said = "This attempt was already used, took too long, or began in another browser."
            raise SignOnFailed(f"{said} Please start again.", 400)
        account = await provider.account(code, attempt.nonce, attempt.verifier)
        return await run_in_threadpool(_admit, request, account, attempt.then)
    except SignOnFailed as failure:
        return _failed(request, failure, attempt.then if attempt else HOME)


def _admit(request: Request, account: Account, then: str) -> Response:
    state = request.app.state
    # A vote keeps these, so an account whose address changes still has only one.
    names = [subject_name(account.subject), *([spelling(account.email)] if account.email else [])]
    if taken := sign_ons.bind(state.store, dumps([account.issuer, account.subject]), names):
        raise SignOnFailed(
            f"Another account has already signed in here as {taken}. If yours has replaced it, "
            "ask whoever runs Signoff to run `signoff logout --forget` with that name.",
            403,
        )
    claims = {claim_to(name) for name in account.claimed} - set(map(claim_to, names))
    login = logins.Login(
        name=state.desk.name_for(account.subject, account.email),
        vouched=(*names, *sorted(claims), *(f"group:{group}" for group in account.groups)),
        subject=account.subject,
        email=account.email,
        unverified=account.unverified,
        too_many_groups=account.too_many_groups,
    )
    grants.end_unvouched(state.store, lambda who: names[0] in who.vouched, login.vouched, by=SYSTEM)
    secret = logins.begin(state.store, login, state.settings.login_lifetime)
    if state.desk.standing(login.name, frozenset(login.vouched)).roles:  # Or the page says more.
        for warning in no_role.uncounted(login):
            logins.leave_notice(state.store, secret, ("warning", prose(warning)))
    return welcome(request, secret, then)
