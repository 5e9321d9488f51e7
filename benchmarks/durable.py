"""Submit, wait, approve and finish, against DBOS on PostgreSQL, both with fsync."""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbos import DBOS

from benchmarks import job
from benchmarks.measuring import compare, subfolder, timed
from signoff.channels.desk import Desk
from signoff.machine import answers
from tests.support.stack import Stack
from tests.support.waiting import free_port, until

BATCH, CALLERS = 200, 8
_parked = threading.Semaphore(0)


@DBOS.step()
def step(value: Any) -> Any:
    return value


@DBOS.workflow()
def decide(request: dict[str, Any]) -> Any:
    for result in ("proposed", job.REPLY, "asked"):
        step(result)
    _parked.release()
    return step(DBOS.recv(timeout_seconds=600))


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    """With its default settings, which fsync every commit."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1] is None:
        raise SystemExit("this needs PostgreSQL: sudo apt-get install postgresql")
    programs, port = Path(found[-1]).parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    if user:
        folder.parent.chmod(0o755)
        shutil.chown(folder, user)

    def call(program: str, *arguments: str) -> None:
        command = [programs / program, "-D", folder, *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    call("initdb", "--auth=trust", "--username=bench", "--encoding=UTF8")
    call("pg_ctl", "start", "-w", "-o", f"-p {port} -h 127.0.0.1 -k {folder}", "-l", "log")
    try:
        yield f"postgresql://bench@127.0.0.1:{port}/bench"
    finally:
        call("pg_ctl", "stop", "-m", "immediate")


def run(folder: Path) -> None:
    with (
        postgres(subfolder(folder, "postgres")) as url,
        Stack(subfolder(folder, "single"), job.CONFIG, slack=False, fsync="always") as single,
        Stack(subfolder(folder, "split"), job.CONFIG, slack=False, fsync="always") as split,
        ThreadPoolExecutor(CALLERS) as callers,
    ):
        single.worker()
        for queues in ("propose,approve,notify", "llm"):  # As in `signoff up` and Compose.
            split.worker("--queues", queues)
        config: Any = {"name": "bench", "system_database_url": url, "log_level": "ERROR"}
        DBOS(config={**config, "enable_otlp": False, "max_executor_threads": 2 * BATCH})
        DBOS.launch()

        def ours(stack: Stack) -> None:
            desk = Desk(stack.client._backend, None)
            ids = [d.id for d in callers.map(stack.client.submit, _requests())]
            until(lambda: stack.redis.zcard("signoff:status:waiting") == BATCH, timeout=120)
            list(
                callers.map(
                    lambda id: desk.answer(id, answers.approve, name="U01ALICE", via="-"), ids
                )
            )
            assert all(decision.approved for decision in callers.map(stack.client.wait, ids))

        def theirs() -> None:
            handles = list(callers.map(lambda r: DBOS.start_workflow(decide, r), _requests()))
            assert all(_parked.acquire(timeout=120) for _ in handles)
            list(callers.map(lambda handle: DBOS.send(handle.workflow_id, "approved"), handles))
            assert set(callers.map(lambda handle: handle.get_result(), handles)) == {"approved"}

        try:
            sides = {
                "Signoff, one worker": lambda: BATCH / timed(lambda: ours(single)),
                "Signoff, a model worker apart": lambda: BATCH / timed(lambda: ours(split)),
                "DBOS": lambda: BATCH / timed(theirs),
            }
            compare("approvals a second", sides, "/s", rounds=9, digits=0)
        finally:
            DBOS.destroy()


def _requests() -> list[dict[str, Any]]:
    return [job.request("asks", number) for number in range(BATCH)]
