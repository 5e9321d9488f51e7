"""`signoff audit operations`: what was done to the installation itself, and by whom."""

from contextlib import closing, suppress
from datetime import datetime

from signoff.audit.trails import Entry
from signoff.channels import words
from signoff.cli.audit_show import open_verifier
from signoff.cli.connect import open_store
from signoff.cli.output import AsJson, emit, err, local, out, table
from signoff.store import operations as stored


def operations(json: AsJson = False) -> None:
    """Show tokens, pauses, reloads, lifted denials and what retention removed, oldest first."""
    with closing(open_store()) as store:
        problem = next(open_verifier().operations(store), None)
        entries = stored.entries(store)
    rows = table("When", "Event", "Who", "What", keep=("When", "Event"))
    for entry in entries:
        if json:
            emit(entry)
        else:
            named = (words.prose(str(entry.get(name, ""))) for name in ("kind", "actor"))
            rows.add_row(_time(entry), *named, _details(entry))
    if not json:
        out.print(rows if rows.row_count else "No operations.")
    if problem:
        err.print(f"warning: verification fails for {words.prose(problem.cause)}")


def _time(entry: Entry) -> str:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        return local(datetime.fromisoformat(entry["at"]))
    return ""


def _details(entry: Entry) -> str:
    details = entry.get("details")
    said = details.items() if isinstance(details, dict) else ()
    return "\n".join(f"{words.label(name)}: {words.literal(value)}" for name, value in said)
