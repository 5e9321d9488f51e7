"""A worker with an outlet beside Slack, which posts each audit event to a given URL."""

import json
import sys
from functools import partial
from urllib.error import HTTPError
from urllib.request import urlopen

from signoff import logs
from signoff.channels.outlet import Call, CallFailed, Noted, Told
from signoff.policies.config import loader
from signoff.schemas.record import QUEUES
from signoff.settings import load_settings
from signoff.store.decisions import Store
from signoff.store.rate_limits import RateLimit, Window
from signoff.workers.app import run_worker

LIMIT = RateLimit(name="relay", windows=(Window(name="relay", calls=1000, seconds=1),))
SLOTS = 2


class Relayed(Told):
    events: int = 0


class Relay:
    name = "relay"
    told = Relayed

    def __init__(self, store, url):
        self.store, self.url = store, url

    def next_call(self, record, told):
        if told.events == record.chain.length:
            return None
        return Call(partial(self.post, record.decision, told.events), limit=LIMIT)

    def post(self, decision, index, others):
        kind = self.store.events(decision.id)[index].kind
        body = {"id": decision.id, "goal": decision.request.goal, "index": index, "kind": kind}
        try:
            with urlopen(self.url, json.dumps(body).encode(), timeout=120) as reply:
                assert json.load(reply)["ok"]
        except HTTPError as error:
            failure = CallFailed(error.reason)
            failure.retry_after = float(error.headers.get("Retry-After", 0))
            raise failure from None
        return lambda *_: Noted(Relayed(events=index + 1))


if __name__ == "__main__":
    settings = load_settings()
    logs.configure(settings.log_level)
    relay = Relay(Store(settings.find_redis()), sys.argv[1])
    run_worker(settings, partial(loader, settings.config), QUEUES, SLOTS, [relay])
