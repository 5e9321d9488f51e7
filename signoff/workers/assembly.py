"""A worker's tasks, made from its settings: once for itself, and once for its quarantine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from signoff import logs
from signoff.channels.slack import user_groups
from signoff.channels.slack.api import Slack
from signoff.errors import Unavailable
from signoff.policies.config import Load
from signoff.policies.policy import Policy
from signoff.schemas.llm import LlmClient
from signoff.settings import Settings
from signoff.store.jobs import Ticket
from signoff.workers.leases import Leases
from signoff.workers.quarantine import Quarantine
from signoff.workers.records import WorkerStore
from signoff.workers.stages import Stages
from signoff.workers.tasks import Run, Task, task_for
from signoff.workers.watchdog import Watchdog


class Assembly:
    def __init__(self, settings: Settings, load: Load, outlets: Sequence[str], slots: int) -> None:
        policies = load()
        self.store = WorkerStore(settings, outlets, slots)
        self.leases = Leases(self.store, settings.lease)
        self.watchdog = Watchdog(self.leases, settings.step_timeout, settings.model_timeout)
        self.claude = cache(partial(_claude, settings))
        calls, seconds = settings.model_calls_per_minute, settings.model_timeout.total_seconds()
        slack = Slack.configured(settings, timeout=user_groups.TIMEOUT)
        self.stages = Stages(
            self.leases, policies, self.claude, settings.model, calls, seconds, slack
        )
        self._again = partial(_in_quarantine, settings, outlets)
        self._quarantine = Quarantine(
            self.leases, partial(self._again, load), settings.step_timeout
        )

    def adopt(self, load: Load, policies: Mapping[str, Policy]) -> None:
        self.stages.policies = policies
        self._quarantine.restart_with(partial(self._again, load))

    def task(self, queue: str, run: Run, *, in_quarantine: bool = False) -> Task:
        quarantine = None if in_quarantine else self._quarantine
        return task_for(queue, run, self.leases, self.store.handover, self.watchdog, quarantine)


def _claude(settings: Settings) -> LlmClient:
    from signoff.llm.claude import claude_for  # A second to import, which most never need.

    return claude_for(settings)


def _in_quarantine(
    settings: Settings, outlets: Sequence[str], load: Load
) -> Callable[[str, Ticket], None]:
    """The worker goes on renewing the leases of these steps, and watching their time."""
    logs.configure(settings.log_level)
    parts = Assembly(settings, load, outlets, slots=0)

    def run(queue: str, ticket: Ticket) -> None:
        parts.task(queue, parts.stages.run, in_quarantine=True)(
            ticket.decision_id, ticket.number, ""
        )
        with suppress(Unavailable):
            parts.leases.tally.flush()

    return run
