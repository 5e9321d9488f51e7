"""An OpenID provider that is not ours, on loopback. scripts/install-provider.sh installs it."""

from contextlib import suppress

import httpx2

from tests.support.stack import ROOT, Process, clean_environment
from tests.support.waiting import free_port, until

_PROGRAM = ROOT / ".tools" / "provider" / "bin" / "oidc-provider-mock"


class Provider(Process):
    """It takes only a client that has registered, and only with a nonce."""

    def __init__(self, folder):
        assert _PROGRAM.exists(), "these tests need scripts/install-provider.sh; see `make test`"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        strict = ("--require-registration", "true", "--require-nonce", "true")
        command = [_PROGRAM, "--port", str(port), *strict]
        super().__init__(command, folder, "provider", clean_environment(HOME=folder))

    def __enter__(self):
        self._http = httpx2.Client(base_url=self.url, timeout=60, verify=False)  # It has no TLS.
        return self.start()

    def __exit__(self, *_):
        self._http.close()
        self.kill()

    def settings_for(self, public_url):
        """Register a Signoff, and return its environment."""

        def register():
            wanted = {"redirect_uris": [f"{public_url}/inbox/oidc/callback"]}
            with suppress(httpx2.ConnectError):
                return self._http.post("/oauth2/clients", json=wanted).json()

        client = until(register, timeout=60, what=lambda: self.log)
        return {
            "SIGNOFF_PUBLIC_URL": public_url,
            "SIGNOFF_OIDC_ISSUER": self.url,
            "SIGNOFF_OIDC_CLIENT_ID": client["client_id"],
            "SIGNOFF_OIDC_CLIENT_SECRET": client["client_secret"],
        }

    def set_claims(self, subject, **claims):
        self._http.put(f"/users/{subject}", json=claims).raise_for_status()
