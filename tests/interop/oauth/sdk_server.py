"""An MCP server behind the Python SDK's own authorization server. It runs on both lines of the SDK.

Its users are `ann` and `bo`, each with the password `secret`, and its tool `whoami` names the one who signed in.
A refresh token works once, and using it again ends that sign-in. Each grant is noted on stderr.
"""

import argparse
import importlib
import importlib.metadata
import secrets
import socket
import sys
import time
from typing import Any

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp.types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

PASSWORDS = {"ann": "secret", "bo": "secret"}
SCOPE = "notes"
FORM = """<!doctype html><title>Sign in to Notes</title>
<form method="post" action="/login?id={id}">
<label>User <input name="login"></label> <label>Password <input name="password" type="password"></label>
<button>Sign in</button></form>"""


def note(*words: object) -> None:
    print(*words, file=sys.stderr, flush=True)


class Provider:
    """What the SDK's handlers store and look up. They do the checking: of clients, scopes, PKCE and expiry."""

    def __init__(self, lifetime: int) -> None:
        self.lifetime = lifetime
        self.clients: dict[str, OAuthClientInformationFull] = {}
        self.waiting: dict[str, tuple[str, AuthorizationParams]] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self.clients[str(client_info.client_id)] = client_info

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        request_id = secrets.token_hex()
        self.waiting[request_id] = (str(client.client_id), params)
        return f"/login?id={request_id}"

    async def login(self, request: Request) -> Response:
        request_id = request.query_params.get("id", "")
        if request_id not in self.waiting:
            return PlainTextResponse("No such sign-in", 404)
        if request.method == "GET":
            return HTMLResponse(FORM.format(id=request_id))
        form = await request.form()
        user = str(form.get("login"))
        if user not in PASSWORDS or form.get("password") != PASSWORDS[user]:
            return HTMLResponse(FORM.format(id=request_id), 401)
        client_id, params = self.waiting.pop(request_id)
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client_id,
            subject=user,
            expires_at=time.time() + 600,
            scopes=params.scopes or [],
            **params.model_dump(exclude={"state", "scopes"}),
        )
        return RedirectResponse(construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state), 303)

    async def load_authorization_code(self, _: OAuthClientInformationFull, code: str) -> AuthorizationCode | None:
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, _: OAuthClientInformationFull, code: AuthorizationCode) -> OAuthToken:
        note("signed in", code.subject)
        return self.issue(secrets.token_hex(8), code)

    async def load_refresh_token(self, _: OAuthClientInformationFull, token: str) -> RefreshToken | None:
        found = self.refresh.pop(token, None)
        if found is None:
            note("refused a refresh token")
            self.end(token)
        return found

    async def exchange_refresh_token(
        self, _: OAuthClientInformationFull, token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        note("refreshed", token.subject)
        return self.issue(family_of(token.token), token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        note("revoked", token.subject)
        self.end(token.token)

    def issue(self, family: str, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        access, refresh = (f"notes-{kind}.{family}.{secrets.token_hex()}" for kind in ("access", "refresh"))
        shared = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + self.lifetime + 1, **shared)
        self.refresh[refresh] = RefreshToken(token=refresh, **shared)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    def end(self, token: str) -> None:
        self.access = {key: it for key, it in self.access.items() if family_of(key) != family_of(token)}
        self.refresh = {key: it for key, it in self.refresh.items() if family_of(key) != family_of(token)}


def family_of(token: str) -> str:
    """What the tokens of one sign-in have in common."""
    return token.partition(".")[2].partition(".")[0]


def whoami() -> str:
    """Names the user who signed in."""
    token = get_access_token()
    return str(token and token.subject)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lifetime", type=int, default=3600, help="of an access token, in seconds")
    parser.add_argument("--client", nargs=3, metavar=("ID", "SECRET", "REDIRECT_URI"), help="one that uses HTTP Basic")
    args = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    provider = Provider(args.lifetime)
    if args.client:
        client_id, secret, redirect_uri = args.client
        provider.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect_uri],
            scope=SCOPE,
            token_endpoint_auth_method="client_secret_basic",
        )
    # Without default scopes, a client gets only those that it registers.
    auth = AuthSettings.model_validate(
        {
            "issuer_url": origin,
            "resource_server_url": f"{origin}/mcp",
            "validate_token_resource": True,
            "required_scopes": [SCOPE],
            "client_registration_options": {"enabled": True, "valid_scopes": [SCOPE]},
            "revocation_options": {"enabled": True},
        }
    )
    version = importlib.metadata.version("mcp")
    module, name = ("fastmcp", "FastMCP") if version.startswith("1.") else ("mcpserver", "MCPServer")
    server_class: Any = getattr(importlib.import_module(f"mcp.server.{module}"), name)
    server = server_class("notes", auth_server_provider=provider, auth=auth, log_level="WARNING")
    server.tool(annotations=ToolAnnotations.model_validate({"readOnlyHint": True}))(whoami)
    server.custom_route("/login", methods=["GET", "POST"])(provider.login)
    note(f"mcp {version} at {origin}/mcp")
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
