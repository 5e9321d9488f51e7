"""The baseline: three empty tasks, acknowledged late, so that a killed worker loses no chain.

With BARE_STRIPPED it has Signoff's transport settings too, and keeps only the last result. That is
the least that Celery can do, and nothing brings back the chain of a killed worker.
"""

import os

from celery import Celery


def bare_app(url: str | None, stripped: bool) -> Celery:
    app = Celery("bare", broker=url, backend=url, set_as_current=False)
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)
    if stripped:
        app.conf.broker_transport_options = {"ack_emulation": False, "priority_steps": [0]}

    def empty(_: object = None) -> None:
        pass

    app.task(empty, name="empty", ignore_result=stripped, shared=False)
    app.task(empty, name="last", shared=False)
    return app


app = bare_app(os.environ.get("BARE_URL"), "BARE_STRIPPED" in os.environ)
