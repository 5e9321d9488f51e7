"""The long-running commands. Celery and FastAPI are imported only by those that need them."""

import os
import pickle
import socket
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated

import typer

from signoff import logs
from signoff.cli import local_archive, processes, saves
from signoff.cli.connect import valid_name
from signoff.cli.hangups import hangups
from signoff.cli.invitation import invitation
from signoff.cli.loading import for_good
from signoff.cli.output import err
from signoff.client import local
from signoff.errors import ConfigError, SignoffError
from signoff.policies.config import loader
from signoff.schemas.base import suggest
from signoff.schemas.record import QUEUES
from signoff.settings import load_settings
from signoff.store import keys
from signoff.store.connection import Connection

PORT = 8470
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]

_HEALTHY_AFTER = 10
_NO_SLACK = "Slack is off: answer with `signoff inbox --as NAME`. "


def worker(
    queues: Annotated[str, typer.Option(help="Separated by commas.")] = ",".join(QUEUES),
    concurrency: Annotated[
        int, typer.Option(min=1, max=1000, help="Tasks at once, from each queue.")
    ] = 16,
    hostname: Annotated[
        str | None, typer.Option(help="Its name in Celery's tools, such as celery@%h.")
    ] = None,
    under_up: Annotated[bool, typer.Option("--under-up", hidden=True)] = False,
) -> None:
    """Run a worker. SIGHUP has it read its file again."""
    names = list(dict.fromkeys(name.strip().lower() for name in queues.split(",")))
    for name in names:
        if name not in QUEUES:
            raise ConfigError(f"no queue {name!r}; {suggest(name, QUEUES)}")
    settings = load_settings()
    with for_good():
        logs.configure(settings.log_level)
        read = partial(saves.read_once_still if under_up else loader, settings.config)
        # A file of the wrong shape is refused before Celery is imported.
        first = pickle.load(sys.stdin.buffer) if under_up else read()

        from signoff.workers.app import run_worker

    run_worker(
        settings, read, names, concurrency, hostname=hostname, first=first, signalled=hangups().take
    )


def serve(host: Host = "127.0.0.1", port: Port = PORT) -> None:
    """Run the HTTP server, which also takes Slack's clicks and serves the web inbox."""
    settings = load_settings()
    settings.check_sign_on()
    with for_good():
        logs.configure(settings.log_level)

        from signoff.api import server

    with listen(host, port) as listener:
        server.serve(settings, host, listener)


def up(
    host: Host = "127.0.0.1",
    port: Port = PORT,
    name: Annotated[
        str | None,
        typer.Option(
            "--as", metavar="NAME", help="Whom its link to the inbox signs in.", callback=valid_name
        ),
    ] = None,
) -> None:
    """Run Redis, workers and the HTTP server on this machine, until Ctrl-C.

    It reloads the configuration when the file is saved, and on SIGHUP.
    """
    settings = load_settings()
    settings.check_sign_on()
    file = saves.WatchedFile(settings.config)
    with listen(host, port) as dry_run:
        port = dry_run.getsockname()[1]
    processes.stop_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        children = []
        if settings.redis_url:
            url = settings.find_redis()
        elif server := processes.find_redis_server():
            url, redis = stack.enter_context(processes.local_redis(server, settings.data_dir))
            settings.local_url_file.write_text(url)
            children.append(redis)
        else:
            raise ConfigError(
                "neither redis-server nor valkey-server is on PATH; install one with "
                f"`{processes.install_command()}`, or set SIGNOFF_REDIS_URL"
            )
        connection = Connection(url)
        started = connection.now().timestamp()
        if not settings.database_url and (
            why := local_archive.turn_on(settings, connection, stack)
        ):
            saves.say(f"The archive is off: {why}. Set SIGNOFF_DATABASE_URL to turn it on.")
        # Model calls get a worker of their own, so that slow ones never hold up the rest.
        commands = {
            "the worker": "worker --queues propose,approve,notify --under-up",
            "the model worker": "worker --queues llm --concurrency 32 --under-up",
            "the server": f"serve --host {host} --port {port}",
        }
        ours = [
            processes.signoff(name, *command.split(), SIGNOFF_REDIS_URL=url)
            for name, command in commands.items()
        ]
        workers = ours[:2]
        for child in workers:
            child.feed = file.last_good
        for child in ours:
            stack.enter_context(child)
        for child in ours:
            stack.callback(child.terminate)  # All at once, before waiting for any.
        ours[0].wait_until(lambda: connection.call("ZCOUNT", keys.POLICIES, started, "+inf"))
        ours[-1].wait_until(lambda: accepts(host, port))
        if not settings.redis_url:
            stack.enter_context(local.announced(settings.data_dir, host, port))
        invited = invitation(connection, settings, file.directory, local.url_of(host, port), name)
        err.print(
            f"Signoff is up on http://{host}:{port}, with Redis at {connection.address}.\n"
            f"Policies: {', '.join(file.names)}. "
            + ("" if settings.slack_bot_token else _NO_SLACK)
            + f"Ctrl-C stops it. Saving {settings.config} reloads it.\n{invited}",
            soft_wrap=True,
        )
        with file.followed(connection):
            _supervise(children + ours, workers)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigError(
            f"cannot listen on {host}:{port} ({cause}); choose another with --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def accepts(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _supervise(children: list[processes.Child], workers: list[processes.Child]) -> None:
    while True:
        time.sleep(0.25)
        for child in children:
            if (code := child.exit_code) is None:
                continue
            killed = code < 0 or (code == 0 and child in workers)
            if time.monotonic() - child.started < _HEALTHY_AFTER and not killed:
                if child in workers and child.restarted:
                    continue  # Tried again later: a module of the user's may be half edited.
                raise SignoffError(f"{child.name} stopped as soon as it started (exit {code})")
            saves.say(f"Starting {child.name} again: it stopped with exit {code}.")
            child.restart()
