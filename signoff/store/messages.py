"""Celery messages, which carry only an id and a version.

They are written here, in version 2 of Celery's protocol, so that the compare-and-set can enqueue
them: no crash can fall between saving a step and sending the next, and agents need no Celery.
"""

from base64 import b64decode, b64encode

from signoff.schemas.record import Job
from signoff.schemas.values import decode, encode


def task_name(queue: str) -> str:
    return f"signoff.{'select' if queue == 'llm' else queue}"


def message_id(decision_id: str, job: Job) -> str:
    """With the time, since a failover that loses writes can issue one ticket twice."""
    return f"{decision_id}-{job.queue}-{job.ticket}-{job.at.timestamp()}"


def message(decision_id: str, job: Job) -> bytes:
    """The script that enqueues it replaces NOW with its stamp and its turn."""
    tag = message_id(decision_id, job)
    return encode(
        {
            "body": b64encode(encode([[decision_id, job.ticket], {}, {}])).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"lang": "py", "task": task_name(job.queue), "id": tag, "stamp": "NOW"},
            "properties": {
                "body_encoding": "base64",
                "delivery_tag": tag,
                "delivery_info": {"exchange": "", "routing_key": job.queue},
            },
        }
    )


def contents(raw: bytes) -> tuple[str, int, str]:
    """The decision's id, the ticket's number, and the message's own id."""
    envelope = decode(raw)
    (decision_id, number), _, _ = decode(b64decode(envelope["body"]))
    return str(decision_id), int(number), str(envelope["headers"]["id"])


def stamp_of(raw: bytes) -> float:
    """No message behind this one in its queue has an earlier stamp."""
    try:
        return float(decode(raw)["headers"]["stamp"])
    except (ValueError, KeyError, TypeError):  # Not ours.
        return 0.0
