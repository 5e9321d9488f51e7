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
from signoff.audit.formats import COLUMNS, WITH_FACTS, Format
from signoff.audit.operations import TITLE
from signoff.audit.resume import Place, rewind
from signoff.audit.verify import DECISION_ID, Problem, Tally, Verifier
from signoff.channels import words
from signoff.cli import audit_operations
from signoff.cli.audit_search import search
from signoff.cli.audit_show import open_verifier, show
from signoff.cli.connect import audit_key, open_store
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus, walk
from signoff.cli.output import AsJson, complain, emit, err
from signoff.errors import InvalidRequest
from signoff.report.words import many
from signoff.settings import load_settings
from signoff.store.history import Filter
from signoff.store.operations import flush, read

app = typer.Typer(no_args_is_help=True, help="Read, verify and export the audit trail.")

_LINE_EVERY = 50_000


app.command()(show)
app.command()(search)
app.command()(audit_operations.operations)


@app.command()
def verify(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE | ID...]",
            help="An export (- is standard input), or decisions. By default, every trail.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    operations: Annotated[
        bool, typer.Option("--operations", help="Only the trail of operations.")
    ] = False,
    json: AsJson = False,
) -> None:
    """Check that no event was changed, removed, reordered or cut off. Exits 1 if one was."""
    wanted, verifier = Filter(since, until, policy, agent, status), open_verifier()
    if targets and wanted != Filter():
        raise InvalidRequest("filters choose among all of Redis; leave out the file or the ids")
    if operations and wanted != Filter():
        raise InvalidRequest("filters choose among decisions; leave them out with --operations")
    problems = 0
    found = _problems(verifier, targets or [], wanted, operations=operations)
    for problem in chain(found, verifier.unchecked()):
        problems += 1
        if json:
            emit({"decision": problem.decision, "problem": problem.cause})
        else:
            print(words.prose(": ".join(filter(None, problem))))
    if json:
        verdict = {"ok": not problems, "problems": problems, "keyed": verifier.keyed}
        emit({**verdict, **asdict(verifier.tally)})
    elif operations and not (problems or verifier.tally.operations):
        print(f"Nothing was verified: {TITLE} is empty.")
    else:
        print(*_verdict(verifier.tally, problems, keyed=verifier.keyed), sep="\n")
    raise typer.Exit(1 if problems else 0)


def _problems(
    verifier: Verifier, targets: Sequence[str], wanted: Filter, *, operations: bool
) -> Iterator[Problem]:
    ids = [target.strip().lower() for target in targets]
    if all(map(DECISION_ID.fullmatch, ids)) and not any(Path(t).exists() for t in targets):
        with closing(open_store()) as store:
            if ids and operations:
                raise InvalidRequest("give --operations or decisions' ids, not both")
            if ids:
                yield from verifier.named(store, dict.fromkeys(ids))
                return
            if not operations:
                yield from verifier.stored(walk(store, wanted, "Verifying", events=True))
            if wanted == Filter():
                yield from () if operations else verifier.unlisted(store)
                yield from verifier.operations(store)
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
    if operations and verifier.tally.decisions:
        raise InvalidRequest(f"{name} holds decisions; leave out --operations")


def _counted(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number % _LINE_EVERY == 0:
            err.print(f"Verifying: {number:,} lines")
        yield line


def _verdict(tally: Tally, problems: int, *, keyed: bool) -> Iterator[str]:
    # A misspelt filter must not read as an all-clear.
    if not (tally.decisions or tally.operations or problems):
        yield "Nothing was verified: Redis has no decision that matches."
        return
    checked = f"{many(tally.decisions, 'decision')} with {many(tally.events, 'event')}"
    if tally.operations:
        also = f"{checked}, and " if tally.decisions else ""
        checked = also + many(tally.operations, "operation")
    yield f"FAILED: {many(problems, 'problem')} in {checked}." if problems else f"OK: {checked}."
    if not keyed and not problems:
        yield "Without SIGNOFF_AUDIT_KEY, a trail that was rewritten and hashed again would pass."
    if tally.awaiting_seal:
        yield f"The newest events of {many(tally.awaiting_seal, 'decision')} are not sealed yet."
    if tally.operations_awaiting_seal:
        yield f"No worker has yet sealed {many(tally.operations_awaiting_seal, 'operation')}."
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
    facts: Annotated[
        bool, typer.Option("--facts", help="Add each decision's facts, masked.")
    ] = False,
    operations: Annotated[
        bool, typer.Option("--operations", help="Export tokens, pauses and the like instead.")
    ] = False,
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
    if operations and (resume or facts or wanted != Filter()):
        raise InvalidRequest(f"{TITLE} is exported whole; leave out filters, --facts and --resume")
    done: Counter[str] = Counter()
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store()))
        store.now()  # If Redis is down, no file is made or shortened.
        if operations:
            flush(store)
        file = stack.enter_context(_open(output, resume)) if output else sys.stdout.buffer
        if resume:
            try:
                wanted, place = rewind(
                    file, format, wanted, key, load_settings().old_keys, facts=facts
                )
            except InvalidRequest as error:
                raise InvalidRequest(f"cannot resume {output}: {error}") from None
        if format is Format.CSV and not place.offset:
            file.write(f"{','.join(WITH_FACTS if facts else COLUMNS)}\n".encode())
        if operations:
            pieces = exports.export_operations(read(store), format, key)
        else:
            found = walk(store, wanted, "Exporting", events=True)
            pieces = exports.export(
                found, wanted, format, key, continuing=bool(place.end), facts=facts
            )
        for piece in pieces:
            file.write(piece.data)
            done.update(decisions=int(not operations), events=piece.events, open=piece.open)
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
        amount = many(done["events"], "operation") if operations else amount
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
