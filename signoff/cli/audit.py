"""`signoff audit`."""

import fcntl
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from signoff.audit import export as exports
from signoff.audit.formats import HEADER, Format
from signoff.audit.resume import Place, rewind
from signoff.audit.verify import DECISION_ID, Problem, Tally, Verifier
from signoff.channels import words
from signoff.cli.audit_search import search
from signoff.cli.audit_show import show
from signoff.cli.connect import audit_key, open_store
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus, walk
from signoff.cli.output import AsJson, complain, emit, err
from signoff.errors import InvalidRequest
from signoff.report.words import many
from signoff.store.history import Filter

app = typer.Typer(no_args_is_help=True, help="Read, verify and export the audit trail.")

_LINE_EVERY = 50_000


app.command()(show)
app.command()(search)


@app.command()
def verify(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE | ID...]",
            help="An export (- is standard input), or decisions. By default, all of Redis.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    json: AsJson = False,
) -> None:
    """Check that no event was changed, removed, reordered or cut off. Exits 1 if one was."""
    wanted, verifier = Filter(since, until, policy, agent, status), Verifier(key := audit_key())
    if targets and wanted != Filter():
        raise InvalidRequest("filters choose among all of Redis; leave out the file or the ids")
    problems = 0
    for problem in chain(_problems(verifier, targets or [], wanted), verifier.unchecked()):
        problems += 1
        if json:
            emit({"decision": problem.decision, "problem": problem.cause})
        else:
            print(words.prose(": ".join(filter(None, problem))))
    if json:
        emit(
            {"ok": not problems, "problems": problems, "keyed": bool(key), **asdict(verifier.tally)}
        )
    else:
        print(*_verdict(verifier.tally, problems, keyed=bool(key)), sep="\n")
    raise typer.Exit(1 if problems else 0)


def _problems(verifier: Verifier, targets: Sequence[str], wanted: Filter) -> Iterator[Problem]:
    ids = [target.strip().lower() for target in targets]
    if all(map(DECISION_ID.fullmatch, ids)) and not any(Path(t).exists() for t in targets):
        with closing(open_store()) as store:
            if ids:
                yield from verifier.named(store, dict.fromkeys(ids))
                return
            yield from verifier.stored(walk(store, wanted, "Verifying", events=True))
            if wanted == Filter():
                yield from verifier.unlisted(store)
        return
    if len(targets) > 1:
        raise InvalidRequest("give one export, or any number of decisions' ids")
    piped = targets[0] == "-"
    name = "standard input" if piped else targets[0]
    try:
        raw = sys.stdin.buffer if piped else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidRequest(f"{name}: {error.strerror}") from None
    # A byte that is not UTF-8, as where a file was cut, must spoil only its own line.
    with io.TextIOWrapper(raw, "utf-8-sig", errors="replace") as file:
        try:
            yield from verifier.exported(_counted(file))
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error}") from None


def _counted(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number % _LINE_EVERY == 0:
            err.print(f"Verifying: {number:,} lines")
        yield line


def _verdict(tally: Tally, problems: int, *, keyed: bool) -> Iterator[str]:
    if not (tally.decisions or problems):  # A misspelt filter must not read as an all-clear.
        yield "Nothing was verified: Redis has no decision that matches."
        return
    checked = f"{many(tally.decisions, 'decision')} with {many(tally.events, 'event')}"
    yield f"FAILED: {many(problems, 'problem')} in {checked}." if problems else f"OK: {checked}."
    if not keyed and not problems:
        yield "Without SIGNOFF_AUDIT_KEY, a trail that was rewritten and hashed again would pass."
    if tally.awaiting_seal:
        yield f"The newest events of {many(tally.awaiting_seal, 'decision')} are not sealed yet."
    if keyed and tally.unsigned:
        yield "The export is not signed, so it could have lost whole decisions without a trace."


def _decision_id(text: str | None) -> str | None:
    if text is not None and not DECISION_ID.fullmatch(text := text.strip().lower()):
        raise typer.BadParameter("must be a decision's id")
    return text


@app.command()
def export(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default, standard output."),
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(case_sensitive=False, help="By default csv for a .csv file, and else jsonl."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue FILE from where it stops.")
    ] = False,
    after: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Start after this decision.", callback=_decision_id),
    ] = None,
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    json: AsJson = False,
) -> None:
    """Write the trails, oldest decision first, one event a line."""
    output = None if str(output) == "-" else output
    if resume and not output:
        raise InvalidRequest("--resume needs --output FILE; for a pipe, use --after ID")
    if json and format is Format.CSV and not output:
        raise InvalidRequest("--json and --format csv cannot share standard output; add --output")
    format = format or (Format.CSV if output and output.suffix.lower() == ".csv" else Format.JSONL)
    wanted, key, place = Filter(since, until, policy, agent, status, after), audit_key(), Place()
    done: Counter[str] = Counter()
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store()))
        store.now()  # If Redis is down, no file is made or shortened.
        file = stack.enter_context(_open(output, resume)) if output else sys.stdout.buffer
        if resume:
            try:
                wanted, place = rewind(file, format, wanted, key)
            except InvalidRequest as error:
                raise InvalidRequest(f"cannot resume {output}: {error}") from None
        if format is Format.CSV and not place.offset:
            file.write(f"{HEADER}\n".encode())
        found = walk(store, wanted, "Exporting", events=True)
        for piece in exports.export(found, wanted, format, key, continuing=bool(place.end)):
            file.write(piece.data)
            done.update(decisions=1, events=piece.events, open=piece.open)
            done.update(sealed=bool(piece.end.seal), problems=bool(piece.end.fault))
            if piece.end.fault:
                complain(f"{piece.id}: {piece.end.fault}")
        file.flush()
    if place.end and not place.end.last and not done["decisions"]:
        done["problems"] += 1
        complain(
            f"{output} is cut off after {place.id}, and Redis has nothing that matches after it"
        )
    if done["sealed"] and not key:
        err.print("warning: the export is not signed; set SIGNOFF_AUDIT_KEY to sign it")
    if output and json:
        counts = {name: done[name] for name in ("decisions", "events", "open", "problems")}
        emit({"output": str(output), **counts})
    elif not json:
        still = f"; {done['open']:,} had not ended" if done["open"] else ""
        amount = f"{many(done['decisions'], 'decision')} with {many(done['events'], 'event')}"
        err.print(f"Exported {amount}{still}.")
    raise typer.Exit(1 if done["problems"] else 0)


def _open(path: Path, resume: bool) -> BinaryIO:
    try:
        file = path.open("a+b") if resume else path.open("xb")
    except FileExistsError:
        raise InvalidRequest(f"{path} exists; add --resume to continue it, or remove it") from None
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Scheduled exports can overlap.
    except BlockingIOError:
        file.close()
        raise InvalidRequest(f"another export is still writing {path}") from None
    return file
