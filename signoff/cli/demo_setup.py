"""What both demos run on: a real worker, and a Redis that is thrown away afterwards."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from signoff.cli import processes
from signoff.schemas.values import encode
from signoff.store.decisions import Store

YOU, STAND_IN = "you", "the demo"


def read(name: str) -> Any:
    return YAML(typ="safe").load((files("signoff.cli") / "files" / name).read_text("utf-8"))


def start(
    stack: ExitStack, config: dict[str, Any], narrate: Callable[[str], None], **settings: str
) -> tuple[Store, processes.Child, dict[str, str]]:
    """Returns the store, the worker, and the environment for any further process."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="signoff-")))
    if server := processes.find_redis_server():
        url, _ = stack.enter_context(processes.local_redis(server, folder))
    else:
        narrate(
            "No redis-server is on PATH, so fakeredis stands in for it. "
            f"For the real one: {processes.install_command()}"
        )
        url = stack.enter_context(_fake_redis())
    (folder / "signoff.yaml").write_bytes(encode(config))
    environment = {
        **settings,
        "SIGNOFF_CONFIG": str(folder / "signoff.yaml"),
        "SIGNOFF_REDIS_URL": url,
        "SIGNOFF_LOG_LEVEL": "warning",
        "SIGNOFF_DATABASE_URL": "",  # A real archive is no place for these.
        "SIGNOFF_PUBLIC_URL": "",  # Nor would a real inbox know them.
        "OTEL_SDK_DISABLED": "true",  # Nor a real collector.
        **{f"SIGNOFF_OIDC_{name}": "" for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")},
    }
    worker = stack.enter_context(processes.signoff("the worker", "worker", **environment))
    stack.callback(worker.kill)  # A model call still in hand is not worth waiting for.
    return stack.enter_context(closing(Store(url))), worker, environment


@contextmanager
def _fake_redis() -> Iterator[str]:
    from fakeredis import TcpFakeServer

    with TcpFakeServer(("127.0.0.1", 0)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}/0"
        finally:
            server.shutdown()
