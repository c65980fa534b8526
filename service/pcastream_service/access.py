"""Who may ask: the key, and for a server without one, the checks that keep other sites' pages out."""

import hashlib
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from pcastream.errors import quoted
from pcastream_service.problems import HttpError, problem_response
from pcastream_service.settings import Settings

_PAGES, _FOLDERS = {"/", "/docs", "/openapi.json"}, ("/static/", "/static-offline-docs/")


def _hashed(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()  # so that the comparison hides the length too


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def _is_own_host(host: str, named: tuple[str, ...]) -> bool:
    """Another site can point its own name at this machine. It cannot own an address, or a name without a dot."""
    name = _hostname(f"//{host}")
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return bool(name) and (name in named or "." not in name or name.endswith(".localhost"))


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        self._key = _hashed(settings.api_key.get_secret_value().encode()) if settings.api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (path := scope["path"].removeprefix(scope["root_path"])) != "/healthz":
            headers = scope["header_values"]
            if refusal := self._without_a_key(headers) if self._key is None else self._with(self._key, headers, path):
                await problem_response(refusal)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    @staticmethod
    def _with(key: bytes, headers: dict[bytes, bytes], path: str) -> HttpError | None:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if hmac.compare_digest(_hashed(given.strip()), key) and scheme.lower() == b"bearer":
            return None
        if path in _PAGES or path.startswith(_FOLDERS):
            return None
        detail = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`."
        return HttpError(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})

    def _without_a_key(self, headers: dict[bytes, bytes]) -> HttpError | None:
        settings, host = self._settings, headers.get(b"host", b"localhost").decode("latin-1").lower()
        if not _is_own_host(host, settings.hosts):
            detail = f"This server has no key, so it does not answer as {quoted(host)}. Add that to PCASTREAM_HOSTS."
            return HttpError(403, "forbidden_host", detail)
        if (origin := headers.get(b"origin", b"").decode("latin-1").lower()) and origin.partition("://")[2] != host:
            is_proxy = _hostname(origin) in settings.hosts
            if not (is_proxy or origin in settings.cors or "*" in settings.cors):
                detail = f"A page at {quoted(origin)} may not use this server. To allow it, add it to PCASTREAM_CORS."
                return HttpError(403, "forbidden_origin", detail)
        return None
