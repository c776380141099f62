"""People, their sign-ins and tokens, and the orgs and projects that they belong to."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class User:
    id: str
    username: str
    email: str | None
    role: str
    disabled: bool
    personal_org_id: str | None
    default_project_id: str | None
    created_at: datetime
    has_password: bool = False


@dataclass(frozen=True, kw_only=True)
class Session:
    access_token: str
    token_type: str
    expires_at: datetime
    refresh_token: str
    refresh_expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class SignInMethods:
    password: bool
    oidc: bool


@dataclass(frozen=True, kw_only=True)
class SignOnStart:
    authorization_url: str
    state: str


@dataclass(frozen=True, kw_only=True)
class DeviceSignOn:
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: int
    interval: int


@dataclass(frozen=True, kw_only=True)
class ProviderKeys:
    issuer: str
    key_ids: list[str]


@dataclass(frozen=True, kw_only=True)
class Token:
    id: str
    name: str
    kind: str = "api"
    """`api`, `rotated` while it overlaps its successor, or a sign-in: `session` or `sso`. Only `api` can be rotated."""
    scopes: list[str] | None
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class NewToken(Token):
    """The only time that the secret is shown."""

    token: str


@dataclass(frozen=True, kw_only=True)
class Org:
    id: str
    name: str
    personal: bool
    role: str | None
    """The caller's in the whole org."""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Project:
    id: str
    org_id: str
    org_name: str
    name: str
    role: str | None
    """The caller's, whether given there or in its org."""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Member:
    """Without a project, the role holds in all of the org's."""

    user_id: str
    username: str
    org_id: str
    project_id: str | None
    role: str
    from_groups: bool


@dataclass(frozen=True, kw_only=True)
class Invitation:
    id: str
    org_id: str
    project_id: str | None
    role: str
    note: str
    invited_by: str
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class NewInvitation(Invitation):
    token: str


@dataclass(frozen=True, kw_only=True)
class GroupMapping:
    id: str
    group: str
    org_id: str
    project_id: str | None
    role: str


@dataclass(frozen=True, kw_only=True)
class ServiceAccount:
    id: str
    project_id: str
    name: str
    role: str
    created_at: datetime
