"""Restrict the server to same-origin requests that carry its secret token."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = '127.0.0.1'
_RESPONSE_HEADERS = {
    'Content-Security-Policy': "default-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    'Cross-Origin-Resource-Policy': 'same-origin',
    'Referrer-Policy': 'same-origin',
    'X-Content-Type-Options': 'nosniff',
}


class SameOriginMiddleware:
    """Refuse other sites' pages, DNS rebinding, and other accounts on this computer.

    The token is the first path segment, because a cookie is shared with every port of the host.

    Args:
        app: The application, whose routes start with ``/token/``.
        token: The secret.
        launch_token: Redirects to ``token`` once. It is for a browser's command line, which other
            accounts can read.
    """

    def __init__(self, app: ASGIApp, token: str, launch_token: str | None = None) -> None:
        self._app, self._token, self._launch_token = app, token, launch_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message['type'] == 'http.response.start':
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        handler: ASGIApp = PlainTextResponse(
            'Access denied. Open the full address that `mmfsuav app` printed, in a new tab.', 403
        )
        if _is_same_origin(Headers(scope=scope)):
            if _has_token(scope, self._token):
                handler = self._app
            elif self._launch_token and _has_token(scope, self._launch_token):
                self._launch_token, handler = None, RedirectResponse(f'/{self._token}/')
        await handler(scope, receive, send_with_headers)


def _has_token(scope: Scope, token: str) -> bool:
    segment = scope['path'].removeprefix('/').partition('/')[0]
    return secrets.compare_digest(segment.encode(), token.encode())


def _is_same_origin(headers: Headers) -> bool:
    """Any port is accepted, because an SSH tunnel may change it."""
    host = headers.get('host', '')
    return (
        host.partition(':')[0] in (HOST, 'localhost')
        and headers.get('origin', f'http://{host}') == f'http://{host}'
        and headers.get('sec-fetch-site', 'none') in ('none', 'same-origin')
    )
