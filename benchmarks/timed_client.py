"""Times decisions through whichever Signoff is on PYTHONPATH, so that two commits can be compared.

It first prints where that is. Each line of input is a list of batches of requests, and is answered
with each batch's seconds.
"""

import json
import sys
import time

import signoff


def seconds(client: signoff.Client, batch: list[dict[str, object]]) -> float:
    started = time.perf_counter()
    for decision in [client.submit(request) for request in batch]:
        ended = client.wait(decision.id, timeout=60)
        assert ended.approved, f"{ended.status}: {ended.reason}"
    return time.perf_counter() - started


if __name__ == "__main__":
    print(signoff.__file__, flush=True)
    with signoff.Client() as client:
        for line in sys.stdin:
            print(json.dumps([seconds(client, batch) for batch in json.loads(line)]), flush=True)
