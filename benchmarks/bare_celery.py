"""The baseline: three empty tasks, on the same pool and acknowledgement settings as Signoff's."""

import os

from celery import Celery

app = Celery("bare", broker=os.environ.get("BARE_URL"), backend=os.environ.get("BARE_URL"))
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)


@app.task(name="empty")
def empty(_: object = None) -> None:
    pass
