"""What the independent provider cannot show: PKCE, claims from userinfo, and bad tokens."""

import asyncio
import hashlib
import json
import threading
import time
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from signoff.api.web.provider import Provider, SignOnFailed
from signoff.settings import Settings

KEY, OTHER_KEY = (ECKey.generate_key("P-256", {"kid": "one"}) for _ in range(2))
VERIFIER = "v" * 64
ANN = {"email": "ann@example.com", "email_verified": True}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token")}
        discovery = {"issuer": url, "jwks_uri": f"{url}/keys", "userinfo_endpoint": f"{url}/me"}
        discovery |= {**endpoints, "id_token_signing_alg_values_supported": ["ES256"]}
        known = {"/keys": {"keys": [KEY.as_dict(private=False)]}, "/me": self.server.userinfo}
        self.reply(200, known.get(self.path, discovery))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        proof = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if proof.decode().rstrip("=") != self.server.challenge:
            return self.reply(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": self.server.url, "sub": "1", "aud": "signoff", "nonce": "n"}
        claims |= {"iat": now, "exp": now + 600, **self.server.claims}
        token = jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.server.key)
        return self.reply(200, {"access_token": "a", "token_type": "Bearer", "id_token": token})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sign_on():
    async def sign_on(claims=(), userinfo=(), key=KEY, verifier=VERIFIER):
        server.claims, server.key = dict(claims), key
        server.userinfo = {"sub": "1", **dict(userinfo)}
        client = {"oidc_client_id": "signoff", "oidc_client_secret": "dummy"}
        provider = Provider(Settings(oidc_issuer=server.url, public_url=server.url, **client))
        asked = dict(parse_qsl(urlsplit(await provider.address("s", "n", VERIFIER)).query))
        server.challenge = asked["code_challenge"]
        return await provider.account("code", "n", verifier)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda **given: asyncio.run(sign_on(**given))
        server.shutdown()


@pytest.mark.parametrize("claims", [{}, {**ANN, "roles": []}])
def test_claims_may_come_only_from_userinfo(sign_on, claims):
    account = sign_on(claims=claims, userinfo={**ANN, "groups": ["finance"]})
    assert (account.email, account.groups) == ("ann@example.com", ("finance",))


def test_one_address_being_verified_says_nothing_of_another(sign_on):
    account = sign_on(claims={"email": "bob@example.com"}, userinfo={"email_verified": True})
    assert (account.email, account.unverified) == (None, "bob@example.com")


@pytest.mark.parametrize(
    "wrong",
    [
        {"verifier": "w" * 64},
        {"key": OTHER_KEY},
        {"userinfo": {**ANN, "sub": "2"}},
        {"claims": {"aud": "another"}},
        {"claims": {"iss": "https://another.example"}},
        {"claims": {"exp": 1}},
        {"claims": {"nonce": "m"}},
    ],
)
def test_an_exchange_with_anything_wrong_signs_nobody_in(sign_on, wrong):
    with pytest.raises(SignOnFailed, match="exchange with the identity provider failed"):
        sign_on(**wrong)
