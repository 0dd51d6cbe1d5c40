"""Who is looking, and the signed tokens that say so in a team's link and in a cookie."""

import hashlib
import hmac
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from typing import NamedTuple

from msgspec import json

SESSION_SECONDS = 7 * 24 * 3600
SIGN_OUTS_KEPT = 10_000
_SIGNATURE_LENGTH = 32


class Viewer(NamedTuple):
    """The operator, a team with one tenant, or a caller with one key."""

    tenant: str | None = None
    key_hash: str | None = None

    @property
    def is_operator(self) -> bool:
        return self == OPERATOR


OPERATOR = Viewer()


class Tokens:
    """Signs and checks tokens. All of them end when the operator's key changes."""

    def __init__(self, operator_key: str) -> None:
        """Derive the signing secret from the operator's key."""
        # Whoever has a link could test guesses at the operator's key, so each guess is made slow.
        self._secret = hashlib.scrypt(
            encode(operator_key), salt=b"usage-gateway dashboard", n=2**14, r=8, p=1
        )
        self._signed_out: deque[str] = deque(maxlen=SIGN_OUTS_KEPT)

    def make_link(self, tenant: str) -> str:
        """Return the signed token that a tenant's sign-in link carries."""
        return self._sign("team", json.encode(tenant))

    def read_link(self, token: str) -> Viewer | None:
        """Return the team whose link carries this token, or None if the token is not valid."""
        contents = self._check("team", token)
        return Viewer(tenant=json.decode(contents, type=str)) if contents else None

    def make_session(self, viewer: Viewer) -> str:
        return self._sign("session", json.encode([viewer, int(time.time()), secrets.token_hex(8)]))

    def read_session(self, token: str) -> Viewer | None:
        """Return the viewer of a session cookie, or None if it is forged, expired or signed out."""
        contents = self._check("session", token)
        if not contents or token in self._signed_out:
            return None
        viewer, began, _ = json.decode(contents, type=tuple[Viewer, int, str])
        return viewer if time.time() < began + SESSION_SECONDS else None

    def end_session(self, token: str) -> None:
        if self.read_session(token):
            self._signed_out.append(token)

    def _sign(self, purpose: str, contents: bytes) -> str:
        text = f"{purpose}.{urlsafe_b64encode(contents).decode().rstrip('=')}"
        return f"{text}.{self._compute_signature(text)}"

    def _check(self, purpose: str, token: str) -> bytes | None:
        """Return what a token holds, or None unless we signed it for this purpose."""
        text, _, signature = token.rpartition(".")
        is_ours = hmac.compare_digest(encode(signature), encode(self._compute_signature(text)))
        if not is_ours or not text.startswith(f"{purpose}."):
            return None
        return urlsafe_b64decode(text.removeprefix(f"{purpose}.") + "==")

    def _compute_signature(self, text: str) -> str:
        return hmac.new(self._secret, encode(text), "sha256").hexdigest()[:_SIGNATURE_LENGTH]


def encode(text: str) -> bytes:
    return text.encode(errors="replace")
