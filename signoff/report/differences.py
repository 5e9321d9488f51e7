"""What `status`, `doctor` and `reload` say of workers that do not all run the same policies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from signoff.store.status import Worker
from signoff.store.versions import Versions

_NAMED = 5


def named(workers: Iterable[str]) -> str:
    names = list(workers)
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def differences(policies: Iterable[Versions]) -> Iterator[str]:
    for policy in (policy for policy in policies if policy.differs):
        parts = [f"{one} on {named(workers)}" for one, workers in policy.workers.items()]
        parts += [f"missing on {named(policy.missing)}"] if policy.missing else []
        yield (
            f"The workers' policies differ: {policy.name} is {'; '.join(parts)}. "
            + (f"In force is {policy.in_force}. " if policy.in_force else "")
            + "Give them the same file, and run `signoff reload`."
        )


def obstacles(workers: Iterable[Worker]) -> Iterator[str]:
    """Why some have not taken up their file."""
    causes: dict[str, list[str]] = defaultdict(list)
    for worker in (worker for worker in workers if worker.queues):
        if not worker.fingerprints:
            cause = "The first release can neither reload nor say what it runs; upgrade {}."
            causes[cause].append(worker.name)
        elif worker.problem:
            cause = "The file was refused by {}, where the old policies stay in force: "
            causes[cause + worker.problem].append(worker.name)
    for cause, names in causes.items():
        yield cause.replace("{}", named(names), 1)


def in_force(policies: Iterable[Versions]) -> str:
    return ", ".join(f"{policy.name} {policy.in_force}" for policy in policies if policy.in_force)
