"""`signoff doctor`."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

import typer
from rich.text import Text

from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.membership import obstacle
from signoff.channels.slack.sockets import sockets
from signoff.channels.slack.user_groups import is_person
from signoff.channels.slack.websocket import SocketError, WebSocket
from signoff.channels.words import prose
from signoff.cli.output import AsJson, emit, out, table
from signoff.errors import LlmError, SignoffError, Unavailable
from signoff.policies import config_webhooks
from signoff.policies.config import load_policies, read_spec
from signoff.policies.lint import lint
from signoff.policies.lookups import unset_variables
from signoff.policies.people import is_group, may_be_group
from signoff.policies.policy import Policy
from signoff.report import differences
from signoff.settings import Settings, load_settings, reveal
from signoff.store import health, keys, versions, webhooks
from signoff.store.archive.backlog import backlog
from signoff.store.connection import Connection
from signoff.store.status import SILENT_FOR, archive_warning, live_workers, memory

Findings = Iterator[tuple[str, str]]
"""Each is ok, warning or error, and what was found."""

_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}
_DURABLE = {
    "appendonly": ("yes", "a restart loses decisions"),
    "appendfsync": ("always", "a power cut can lose the last answers and claims"),
    "no-appendfsync-on-rewrite": ("no", "a power cut during a rewrite can lose answers and claims"),
    "maxmemory-policy": ("noeviction", "a full Redis can drop decisions, limits and denials"),
}


def doctor(json: AsJson = False) -> None:
    """Check the configuration, both stores, workers, Slack and the model. Exit 1 if one fails."""
    settings = load_settings()
    policies: dict[str, Policy] = {}
    checks: dict[str, Callable[[], Findings]] = {
        "configuration": partial(_configuration, settings, policies),
        "redis": partial(_redis, settings),
        "database": partial(_database, settings),
        "workers": partial(_workers, settings, policies),
        "webhooks": partial(_webhooks, settings, policies),
        "slack": partial(_slack, settings, policies),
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


def _redis(settings: Settings) -> Findings:
    redis = Connection(settings.find_redis())
    now = redis.now()
    yield "ok", f"answers at {redis.address}"
    trouble, nearly_full = health.trouble(redis), memory(redis).warning
    if trouble or nearly_full:
        yield "error" if trouble else "warning", " ".join(filter(None, (trouble, nearly_full)))
    if not trouble:
        yield from _replication(redis)
    yield from _durability(redis)
    since = now.timestamp() - SILENT_FOR
    # A Redis that takes no writes takes no worker's report either.
    if not trouble and not redis.call("ZCOUNT", keys.POLICIES, since, "+inf"):
        yield "warning", "no worker is running; start one with `signoff worker` or `signoff up`"


def _replication(redis: Connection) -> Findings:
    have, wanted = 0, redis.replicas
    with suppress(Unavailable):
        have = redis.call("INFO", "replication").get("connected_slaves", 0)
    if redis.sentinels:
        yield (
            "ok",
            "the sentinels name {}:{} as the primary".format(*redis.sentinels.discover_master()),
        )
    if redis.sentinels and wanted:
        yield "ok", f"each write waits for every replica that may be promoted, at least {wanted}"
    elif have > wanted:
        yield (
            "warning",
            f"each write waits for {wanted} of its {have} replicas, so promoting another can lose "
            f"answers and claims; put ?replicas={1 if redis.sentinels else have} in the URL",
        )
    elif wanted:
        yield "ok", f"each write waits for {wanted} of its replicas"


def _durability(redis: Connection) -> Findings:
    found: dict[str, str] = {}
    with suppress(Unavailable):
        info = redis.call("INFO")
        if "aof_enabled" in info:
            found["appendonly"] = "yes" if info["aof_enabled"] else "no"
        if "maxmemory_policy" in info:
            found["maxmemory-policy"] = info["maxmemory_policy"]
    with suppress(Unavailable):  # A managed Redis often has no CONFIG.
        for name in _DURABLE:
            found |= redis.call("CONFIG GET", name)
    names = list(_DURABLE)
    if found.get("appendonly") == "no":  # Then there is no log to sync.
        names = [name for name in names if "fsync" not in name]
    hidden, wrong = [], False
    for name in names:
        wanted, risk = _DURABLE[name]
        if name not in found:
            hidden.append(f"{name} {wanted}")
        elif found[name] != wanted:
            wrong = True
            yield "warning", f"{name} is {found[name]}, so {risk}; set {name} {wanted}"
    if hidden:
        yield "warning", f"cannot tell whether it has {', '.join(hidden)}; ask whoever runs it"
    elif not wrong:
        yield "ok", "writes every change to disk before answering, and evicts nothing"


def _database(settings: Settings) -> Findings:
    redis, found = None, None
    with suppress(SignoffError):  # Redis has rows of its own.
        trying = Connection(settings.find_redis()).unconfirmed()
        redis, found = trying, backlog(trying)
    if warning := archive_warning(found):
        yield "error" if found and found.problem else "warning", warning
    if not (url := settings.find_database()):
        if found:
            yield (
                "warning",
                "workers archive decisions, which commands here cannot read; "
                "set SIGNOFF_DATABASE_URL as they have it",
            )
        return

    from signoff.store.archive.database import Archive

    with closing(Archive(url, redis)) as archive, archive.writing():
        address = archive.address
    yield "ok", f"answers at {address}, and takes a write"
    if redis and not found:
        yield "warning", "no worker archives; start one that has SIGNOFF_DATABASE_URL"


def _slack(settings: Settings, policies: dict[str, Policy]) -> Findings:
    slack = Slack.configured(settings, timeout=5)
    if slack is None:
        yield "warning", "SLACK_BOT_TOKEN is not set, so people answer from the command line"
        return
    try:
        yield "ok", f"signed in to {slack.call('auth.test').get('team')}"
    except SlackError as error:
        yield "error", f"{error}; check {'the network' if error.passing else 'SLACK_BOT_TOKEN'}"
        return
    if app_token := reveal(settings.slack_app_token):
        yield from _socket_mode(settings, app_token)
    elif settings.slack_signing_secret:
        yield "ok", "clicks arrive at /slack/events, which Slack must be able to reach"
    else:
        yield "error", "no click can arrive; set SLACK_APP_TOKEN or SLACK_SIGNING_SECRET"
    for policy in policies.values():
        if not policy.approval.channel:
            but = " but what its rules send" if any(r.channel for r in policy.rules) else ""
            yield (
                "warning",
                f"the policy {policy.name} has no approval.channel, so it posts nothing{but}",
            )
    yield from _channels(slack, policies)
    members = {m for policy in policies.values() for role in policy.roles.values() for m in role}
    for group in sorted(filter(may_be_group, members)):
        try:
            slack.call("usergroups.users.list", usergroup=group)
        except SlackError as error:
            if is_person(group, error):
                yield "ok", f"{group} is taken for a person's name, not for a user group"
            elif is_group(group):
                yield "error", f"the user group {group} cannot be read: {error}"
            else:
                yield "warning", f"cannot tell whether {group} is a user group: {error}"


def _channels(slack: Slack, policies: dict[str, Policy]) -> Findings:
    sections = (one for p in policies.values() for one in (p.approval, p.escalation, *p.rules))
    unchecked: dict[str, list[str]] = {}
    for channel in sorted({section.channel for section in sections if section and section.channel}):
        try:
            if why := obstacle(slack, channel):
                yield "error", f"the bot cannot post in {channel}: {why}"
            else:
                yield "ok", f"the bot can post in {channel}"
        except SlackError as error:
            scopes = "give the app the scopes channels:read and groups:read"
            why = scopes if error.code == "missing_scope" else str(error)
            unchecked.setdefault(why, []).append(channel)
    for why, channels in unchecked.items():
        yield "warning", f"cannot tell whether the bot can post in {', '.join(channels)}; {why}"


def _socket_mode(settings: Settings, app_token: str) -> Findings:
    try:
        # Closed at once, since Slack may send a click to any of an app's connections.
        WebSocket(Slack(app_token, settings.slack_api_url, timeout=5)).close()
    except SocketError as error:
        yield "error", f"no click can arrive, since Socket Mode cannot connect: {error}"
    else:
        yield "ok", "Socket Mode connects from here"
    with suppress(SignoffError):  # Redis has rows of its own.
        redis = Connection(settings.find_redis()).unconfirmed()
        servers = sockets(redis, redis.now())
        for state in servers:
            yield "ok" if state.connected else "error", state.summary
        if not servers:
            yield "warning", "no server takes clicks; start `signoff serve` or `signoff up`"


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
