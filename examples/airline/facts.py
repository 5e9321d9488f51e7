"""Serves an airline's records to Signoff's lookups. It judges nothing: the policy does that.

GET /clock                      the time at which the records were taken
GET /reservations/ID            a reservation, with the status of each of its flights
GET /customers/ID               a customer's membership and payment methods
GET /customers/ID/reservations  all of their reservations
GET /flights?legs=N@DATE,…      each flight's route, status, seats and prices on that date
"""

import argparse
import hmac
import json
import os
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

Json = dict[str, Any]


def flight(records: Json, number: str, date: str) -> Json:
    """One that is not in the timetable has the status `unknown`."""
    found = records["flights"].get(number, {})
    route = {end: found.get(end) for end in ("origin", "destination")}
    day = found.get("dates", {}).get(date, {"status": "unknown"})
    return {"flight_number": number, "date": date, **route, **day}


def reservation(records: Json, id: str) -> Json:
    found = records["reservations"][id]
    legs = [
        {**leg, "status": flight(records, leg["flight_number"], leg["date"])["status"]}
        for leg in found["flights"]
    ]
    return {"status": "booked", **found, "flights": legs}


def answer(records: Json, target: str) -> Json | list[Json]:
    """Raises KeyError if there is no such record."""
    path, _, query = target.partition("?")
    match [unquote(segment) for segment in path.split("/")[1:]]:
        case ["clock"]:
            return {"now": records["now"]}
        case ["reservations", id]:
            return reservation(records, id)
        case ["customers", id]:
            # Signoff keeps what it fetches, so leave out what no rule needs, such as the address.
            return {key: records["users"][id][key] for key in ("membership", "payment_methods")}
        case ["customers", id, "reservations"]:
            return [reservation(records, one) for one in records["users"][id]["reservations"]]
        case ["flights"]:
            legs = (leg.partition("@") for leg in parse_qs(query)["legs"][0].split(","))
            return [flight(records, number, date) for number, _, date in legs]
    raise KeyError(path)


class FactsServer(ThreadingHTTPServer):
    """Listens on loopback. `records` may be replaced while it runs."""

    def __init__(self, records: Json, token: str, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.records, self.token = records, token
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    server: FactsServer
    protocol_version = "HTTP/1.1"  # Signoff keeps its connections open.
    disable_nagle_algorithm = True  # Or each body would wait 40 ms behind its headers.

    def do_GET(self) -> None:
        given, wanted = self.headers.get("Authorization", ""), f"Bearer {self.server.token}"
        if not hmac.compare_digest(given.encode(), wanted.encode()):
            return self._send(401, {"error": "send AIRLINE_FACTS_TOKEN as a bearer token"})
        try:
            return self._send(200, answer(self.server.records, self.path))
        except KeyError:
            return self._send(404, {"error": "no such record"})

    def _send(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The paths name customers, so they are not logged."""


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve an airline's records on loopback.")
    parser.add_argument("records", type=Path, help="a JSON file, such as records.json")
    parser.add_argument("--port", type=int, default=8480)
    given = parser.parse_args()
    if not (token := os.environ.get("AIRLINE_FACTS_TOKEN", "").strip()):
        sys.exit("set AIRLINE_FACTS_TOKEN, to the same value here as for the workers")
    try:
        server = FactsServer(json.loads(given.records.read_bytes()), token, given.port)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot serve {given.records} on port {given.port}: {error}")
    print(f"serving {given.records} at {server.url}", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
