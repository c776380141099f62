"""Single sign-on from a terminal."""

import base64
import hashlib
import secrets
import time
import webbrowser
from urllib.parse import parse_qsl
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from gpuaas.cli.output import note, printable
from gpuaas.sdk import ApiError, Client, Session
from gpuaas.wire.problem import Problem

_PATIENCE_SECONDS = 900


def sign_on(client: Client, *, browser: bool, port: int) -> Session:
    """The device flow comes first, because it works over SSH too."""
    if not browser:
        try:
            started = client.auth.start_device_login()
        except ApiError as error:
            if error.code != "invalid_request":
                raise
        else:
            note(f"Open {started.verification_uri} and confirm the code {started.user_code}")
            return client.auth.finish_device_login(started)
    return _through_browser(client, port)


class _Quiet(WSGIRequestHandler):
    # Browsers open spare connections and send nothing on them.
    timeout = 2

    def log_message(self, *_: object) -> None:
        """The request line holds the code."""


def _through_browser(client: Client, port: int) -> Session:
    verifier = secrets.token_urlsafe(32)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    answer: dict[str, str] = {}

    def receive(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        query = dict(parse_qsl(environ["QUERY_STRING"]))
        ours = query.get("state") == started.state
        answer.update(query if ours else {})
        start_response("200 OK" if ours else "404 Not Found", [("Content-Type", "text/plain")])
        return [b"You can close this page, and go back to the terminal." if ours else b"Not found."]

    with make_server("127.0.0.1", port, receive, handler_class=_Quiet) as server:
        server.timeout = 1
        server.handle_error = lambda *_: None  # type: ignore[method-assign]
        started = client.auth.authorize(f"http://127.0.0.1:{server.server_port}/callback", challenge)
        note(f"In a browser on this machine, open {started.authorization_url}")
        webbrowser.open(started.authorization_url)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not answer and time.monotonic() < deadline:
            server.handle_request()
    if "code" not in answer:
        problem = Problem(
            f"The sign-in did not finish: {printable(answer.get('error', 'nobody came back'))}. Try again."
        )
        problem.exit_code = 3
        raise problem
    return client.auth.exchange(answer["code"], started.state, verifier)
