"""How the installation is doing, for `signoff status` and the inbox's status page."""

from collections.abc import Iterator
from dataclasses import dataclass

from signoff.channels.slack.sockets import Socket, sockets
from signoff.report import differences
from signoff.store import health, versions, webhooks
from signoff.store.decisions import Store
from signoff.store.pauses_and_limits import Pause, pauses
from signoff.store.status import Overview, archive_warning, overview


@dataclass(frozen=True)
class Condition:
    overview: Overview
    pauses: list[Pause]
    sockets: tuple[Socket, ...]
    policies: list[versions.Versions]
    webhooks: list[webhooks.Standing]
    trouble: str | None
    """Why nothing can be saved."""

    @staticmethod
    def of(store: Store) -> "Condition":
        redis = store.unconfirmed()
        found = overview(redis)
        return Condition(
            overview=found,
            pauses=pauses(redis),
            sockets=sockets(redis, found.now),
            policies=versions.survey(redis, found.workers),
            webhooks=webhooks.survey(redis, found.workers),
            trouble=health.trouble(store),
        )

    def backlogs(self) -> Iterator[str]:
        if self.overview.archive:
            yield f"Archive: a backlog of {self.overview.archive.count}."
        for one in self.webhooks:
            lost = f"; events given up: {one.given_up}" if one.given_up else ""
            yield f"Webhook {one.name}: a backlog of {one.owed}{lost}."

    def warnings(self, *, socket_mode: bool) -> Iterator[str]:
        """All but the pauses."""
        found = self.overview
        yield from (
            f"No worker serves the queue {n}." for n, q in found.queues.items() if not q.slots
        )
        yield from differences.differences(self.policies)
        yield from differences.obstacles(found.workers)
        if (self.sockets or socket_mode) and not any(state.connected for state in self.sockets):
            yield "No server holds a Socket Mode connection, so no click in Slack can arrive."
        yield from (f"{n} in line for {limit}." for limit, n in found.paced.items() if n)
        yield from (one.warning for one in self.webhooks if one.warning)
        if behind := archive_warning(found.archive):
            yield behind
        if found.memory.warning:
            yield f"{found.memory.warning}."
        if found.unknown:
            yield f"{found.unknown} claimed without an outcome: `signoff list --unknown`."
