"""What stands before every route: the token, or else a check that the caller is local."""

from hmac import compare_digest
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from eventsift.serve.http.limits import is_loopback


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] != "/health"
        refusal = self._refusal(dict(scope["headers"])) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and compare_digest(given, self._token):
                return None
            detail = "Send the service's token as 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # Any web page can make its visitor's browser call loopback, but not hide that it did.
        host = b"//" + headers.get(b"host", b"localhost")
        if _is_local(host) and (b"origin" not in headers or _is_local(headers[b"origin"])):
            return None
        detail = "Without a token, the Host and Origin headers must name this machine's loopback."
        return JSONResponse({"detail": detail}, 403)


def _is_local(address: bytes) -> bool:
    try:
        return is_loopback(urlsplit(address.decode("latin-1")).hostname)
    except ValueError:
        return False
