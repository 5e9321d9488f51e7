"""A client's calls neither wait for one another nor connect more often than they must."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import AnthropicClient, Message
from tests.support.claude_server import ClaudeServer

HELLO = [Message("user", "Hello")]


@pytest.fixture
def claude():
    with ClaudeServer() as server:
        server.client = AnthropicClient(server.api_key, base_url=server.url)
        yield server
        server.client.close()


def test_calls_in_turn_share_a_connection(claude):
    claude.default = lambda _: threading.current_thread().name  # One for each connection.
    assert len({claude.client.complete(HELLO) for _ in range(5)}) == 1


def test_more_calls_are_in_flight_than_the_sdks_own_pool_would_hold(claude):
    calls, (soft, hard) = 1010, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    together = threading.Barrier(calls, timeout=60)
    claude.default = lambda _: str(together.wait())
    with ThreadPoolExecutor(calls) as threads:
        places = set(threads.map(claude.client.complete, [HELLO] * calls))
    assert len(places) == calls
