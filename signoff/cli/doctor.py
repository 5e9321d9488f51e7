"""`signoff doctor`."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import typer
from rich.text import Text

from signoff.channels.words import prose
from signoff.cli.doctor_findings import Findings
from signoff.cli.doctor_slack import check_slack
from signoff.cli.doctor_stores import check_database, check_redis
from signoff.cli.output import AsJson, emit, out, table
from signoff.errors import LlmError, SignoffError
from signoff.policies import config_webhooks
from signoff.policies.config import load_policies, read_spec
from signoff.policies.directory import Directory
from signoff.policies.lint import lint
from signoff.policies.lookups import unset_variables
from signoff.policies.people import provider_groups_in, roles_in
from signoff.policies.policy import Policy
from signoff.report import differences
from signoff.settings import Settings, load_settings
from signoff.store import versions, webhooks
from signoff.store.connection import Connection
from signoff.store.status import live_workers

_ENCRYPTED_OR_LOCAL = re.compile(r"https:.*|http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


def doctor(json: AsJson = False) -> None:
    """Check the configuration, stores, workers, Slack, inbox and model. Exit 1 if one fails."""
    settings = load_settings()
    policies: dict[str, Policy] = {}
    checks: dict[str, Callable[[], Findings]] = {
        "configuration": partial(_configuration, settings, policies),
        "redis": partial(check_redis, settings),
        "database": partial(check_database, settings),
        "workers": partial(_workers, settings, policies),
        "webhooks": partial(_webhooks, settings, policies),
        "slack": partial(check_slack, settings, policies),
        "inbox": partial(_inbox, settings, policies),
        "model": partial(_model, settings, policies),
    }
    rows, failed = table("Check", "Result", "Detail", keep=("Check", "Result")), False
    for name, check in checks.items():
        for result, detail in _run(check):
            failed = failed or result == "error"
            rows.add_row(name, Text(result, _STYLES[result]), prose(detail))
            if json:
                emit({"check": name, "result": result, "detail": detail})
    if not json:
        out.print(rows)
    raise typer.Exit(int(failed))


def _run(check: Callable[[], Findings]) -> Findings:
    try:
        yield from check()
    except SignoffError as error:
        yield "error", str(error)


def _configuration(settings: Settings, policies: dict[str, Policy]) -> Findings:
    policies.update(load_policies(settings.config))
    yield "ok", f"{settings.config} has the policies {', '.join(policies)}"
    for finding in lint(settings.config):  # Workers start in spite of these.
        yield "warning", str(finding)
    for name, policy in policies.items():
        if unset := ", ".join(unset_variables(policy)):
            yield (
                "warning",
                f"the lookups of {name} need {unset}, not set here; unless the approve workers "
                "have that, the rules that read them ask a person",
            )


def _workers(settings: Settings, policies: dict[str, Policy]) -> Findings:
    try:
        redis = Connection(settings.find_redis()).unconfirmed()
        workers = live_workers(redis)
        running = versions.survey(redis, workers)
    except SignoffError:  # Redis has rows of its own.
        return
    for note in (*differences.differences(running), *differences.obstacles(workers)):
        yield "warning", note
    if in_force := differences.in_force(running):
        yield "ok", f"in force: {in_force}"
    theirs = {(policy.name, one) for policy in running for one in policy.workers}
    ours = {(name, policy.fingerprint) for name, policy in policies.items()}
    if theirs and ours and (names := sorted({name for name, _ in theirs ^ ours})):
        yield (
            "warning",
            f"{settings.config} differs from what workers run, in {', '.join(names)}; "
            "`signoff reload` has them read their file again",
        )


def _webhooks(settings: Settings, policies: dict[str, Policy]) -> Findings:
    """It calls no receiver, which would take any call for an event."""
    running: dict[str, webhooks.Standing] = {}
    with suppress(SignoffError):  # Redis has rows of its own.
        redis = Connection(settings.find_redis()).unconfirmed()
        running = {one.name: one for one in webhooks.survey(redis, live_workers(redis))}
    listed = read_spec(settings.config).webhooks if policies else ()
    problems = [*config_webhooks.unset(listed), *config_webhooks.mistakes(listed, environment=True)]
    for index, webhook in enumerate(listed):
        name = config_webhooks.label_of(webhook)
        ours = f"webhooks[{index}], which is {name},"
        if name in running and running[name].senders:  # Whatever this environment lacks.
            if not running[name].warning:
                yield "ok", f"{ours} has no call that keeps failing"
        elif wrong := [problem for place, problem in problems if place[1] == index]:
            yield "error", f"{ours} cannot be called from here: {'; '.join(wrong)}"
        elif name not in running:
            yield "warning", f"{ours} is new; start the workers, or run `signoff reload`"
    for one in running.values():
        if one.warning:
            yield "error" if one.problem else "warning", one.warning


def _inbox(settings: Settings, policies: dict[str, Policy]) -> Findings:
    """It compares the settings, and calls neither the server nor the identity provider."""
    settings.check_sign_on()
    if not (url := settings.public_url):
        yield "ok", "with SIGNOFF_PUBLIC_URL set, each card in Slack would link to its web page"
    elif _ENCRYPTED_OR_LOCAL.fullmatch(url):
        yield "ok", f"is at {url}/inbox"
    else:
        yield "warning", f"SIGNOFF_PUBLIC_URL is {url}, so logins travel unencrypted; use https"
    if settings.oidc_issuer:
        yield "ok", "single sign-on has all of its settings"
        return
    yield "ok", "people sign in by a link from `signoff login`; SIGNOFF_OIDC_ISSUER adds sign-on"
    everyone = (Directory.of(read_spec(settings.config)) if policies else Directory()).everyone
    if groups := ", ".join(sorted(provider_groups_in(roles_in(everyone)))):
        yield "warning", f"only single sign-on can show that someone is in {groups}; it is off here"


def _model(settings: Settings, policies: dict[str, Policy]) -> Findings:
    if not policies:
        yield "warning", "not checked, since the configuration says which models are used"
        return
    models = {p.model or settings.model for p in policies.values() if p._uses_model}
    if not models:
        yield "ok", "no policy uses one"
        return
    if not settings.has_claude:
        yield "warning", "ANTHROPIC_API_KEY is not set, so a request without an action will fail"
        return

    from signoff.llm.claude import claude_for

    claude = claude_for(settings, timeout=30)
    for model in sorted(models):
        try:
            lifecycle = claude._lifecycle(model)
        except LlmError as error:
            yield "warning" if error.rate_limited else "error", str(error)
            continue
        result = {"retired": "error", "deprecated": "warning"}.get(lifecycle, "ok")
        advice = "" if result == "ok" else "; choose another with SIGNOFF_MODEL"
        yield result, f"{model} is {lifecycle}{advice}"
