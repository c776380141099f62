"""What the API answers with about a browser's sign-in."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class BrowserSession:
    """The reply also sets a cookie, which works only beside `csrf_token` in the header `X-CSRF-Token`."""

    user_id: str
    csrf_token: str


@dataclass(frozen=True, kw_only=True)
class SignInLink:
    """It works once. The path is on the server's own address."""

    user_id: str
    path: str
    expires_at: datetime
