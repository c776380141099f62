"""Signing in, tokens, and who belongs where. Orgs, projects, users and service accounts go by id or by name."""

import time
from collections.abc import Iterator, Sequence
from types import NoneType

from gpuaas.sdk._errors import ApiError
from gpuaas.sdk._transport import Area, Transport, given, path
from gpuaas.wire import resources as r
from gpuaas.wire.sign_in import SignInLink


class Auth(Area):
    """Pass a session's `access_token` to a new client. It lasts an hour, so a program is better off with a token."""

    def methods(self) -> r.SignInMethods:
        return self._http.get(r.SignInMethods, "auth/methods")

    def login(self, username: str, password: str) -> r.Session:
        return self._http.change(
            r.Session, "POST", "auth/personal/login", given(username=username, password=password)
        )

    def start_device_login(self) -> r.DeviceSignOn:
        """Show the person its `verification_uri` and `user_code`, and then call `finish_device_login`."""
        return self._http.change(r.DeviceSignOn, "POST", "auth/oidc/device")

    def finish_device_login(self, started: r.DeviceSignOn) -> r.Session:
        """Waits until the person has approved or declined, or the code has expired."""
        interval = started.interval
        while True:
            time.sleep(interval)
            try:
                return self._http.change(
                    r.Session, "POST", "auth/oidc/exchange", {"device_code": started.device_code}
                )
            except ApiError as error:
                if error.code not in ("authorization_pending", "slow_down"):
                    raise
                interval += 5 * (error.code == "slow_down")

    def authorize(self, redirect_uri: str, code_challenge: str) -> r.SignOnStart:
        return self._http.get(
            r.SignOnStart, "auth/oidc/authorize", redirect_uri=redirect_uri, code_challenge=code_challenge
        )

    def exchange(self, code: str, state: str, code_verifier: str) -> r.Session:
        body = given(code=code, state=state, code_verifier=code_verifier)
        return self._http.change(r.Session, "POST", "auth/oidc/exchange", body)

    def refresh(self, refresh_token: str) -> r.Session:
        return self._http.change(r.Session, "POST", "auth/token/refresh", {"refresh_token": refresh_token})

    def logout(self) -> None:
        """Revoke this client's token."""
        self._http.change(NoneType, "POST", "auth/logout")

    def sign_in_link(self) -> SignInLink:
        """It signs one browser in to the console. The link is `client.url` followed by its `path`."""
        return self._http.change(SignInLink, "POST", "auth/sign-in-links")

    def me(self) -> r.User:
        return self._http.get(r.User, "users/me")

    def update_me(self, *, email: str | None = None, default_project: str | None = None) -> r.User:
        return self._http.change(
            r.User, "PATCH", "users/me", given(email=email, default_project=default_project)
        )

    def change_password(self, current_password: str, password: str) -> r.User:
        body = given(current_password=current_password, password=password)
        return self._http.change(r.User, "POST", "users/me/password", body)

    def accept_invitation(self, token: str) -> r.Member:
        return self._http.change(r.Member, "POST", "auth/invitations/accept", {"token": token})


class Tokens(Area):
    def __init__(self, http: Transport, *owner: str) -> None:
        super().__init__(http)
        self._route = (*owner, "tokens")

    def create(
        self, name: str, *, expires_in: int | None = None, scopes: Sequence[str] | None = None
    ) -> r.NewToken:
        body = given(name=name, expires_in=expires_in, scopes=scopes)
        return self._http.change(r.NewToken, "POST", path(*self._route), body)

    def list(self) -> Iterator[r.Token]:
        return self._http.items(r.Token, path(*self._route))

    def rotate(self, token_id: str, *, overlap: int | None = None) -> r.NewToken:
        """The old token works for `overlap` more seconds, or else for an hour."""
        return self._http.change(
            r.NewToken, "POST", path(*self._route, token_id, "rotate"), given(overlap=overlap)
        )

    def revoke(self, token_id: str) -> None:
        self._http.change(NoneType, "DELETE", path(*self._route, token_id))


class Members(Area):
    """Of one org or project."""

    def __init__(self, http: Transport, *place: str) -> None:
        super().__init__(http)
        self._route = (*place, "members")

    def list(self) -> Iterator[r.Member]:
        return self._http.items(r.Member, path(*self._route))

    def set(self, user: str, role: str) -> r.Member:
        return self._http.change(r.Member, "PUT", path(*self._route, user), {"role": role})

    def remove(self, user: str) -> r.Member:
        return self._http.change(r.Member, "DELETE", path(*self._route, user))


class Invitations(Area):
    """To one org or project."""

    def __init__(self, http: Transport, *place: str) -> None:
        super().__init__(http)
        self._route = (*place, "invitations")

    def create(
        self, role: str = "member", *, note: str | None = None, expires_in: int | None = None
    ) -> r.NewInvitation:
        body = given(role=role, note=note, expires_in=expires_in)
        return self._http.change(r.NewInvitation, "POST", path(*self._route), body)

    def list(self) -> Iterator[r.Invitation]:
        return self._http.items(r.Invitation, path(*self._route))

    def withdraw(self, invitation_id: str) -> r.Invitation:
        return self._http.change(r.Invitation, "DELETE", path(*self._route, invitation_id))


class Orgs(Area):
    def create(self, name: str) -> r.Org:
        return self._http.change(r.Org, "POST", "orgs", given(name=name))

    def get(self, org_id: str) -> r.Org:
        return self._http.get(r.Org, path("orgs", org_id))

    def list(self) -> Iterator[r.Org]:
        return self._http.items(r.Org, "orgs")

    def members(self, org: str) -> Members:
        return Members(self._http, "orgs", org)

    def invitations(self, org: str) -> Invitations:
        return Invitations(self._http, "orgs", org)


class Projects(Area):
    def create(self, name: str, *, org_id: str | None = None) -> r.Project:
        return self._http.change(r.Project, "POST", "projects", given(name=name, org_id=org_id))

    def get(self, project: str) -> r.Project:
        return self._http.get(r.Project, path("projects", project))

    def list(self) -> Iterator[r.Project]:
        return self._http.items(r.Project, "projects")

    def members(self, project: str) -> Members:
        return Members(self._http, "projects", project)

    def invitations(self, project: str) -> Invitations:
        return Invitations(self._http, "projects", project)


class ServiceAccounts(Area):
    """The current project's."""

    def create(self, name: str, *, role: str = "member") -> r.ServiceAccount:
        return self._http.change(r.ServiceAccount, "POST", "service-accounts", given(name=name, role=role))

    def list(self) -> Iterator[r.ServiceAccount]:
        return self._http.items(r.ServiceAccount, "service-accounts")

    def delete(self, account: str) -> r.ServiceAccount:
        return self._http.change(r.ServiceAccount, "DELETE", path("service-accounts", account))

    def tokens(self, account: str) -> Tokens:
        """These must have scopes, and always expire."""
        return Tokens(self._http, "service-accounts", account)


class SignOn(Area):
    """For admins."""

    def refresh_keys(self) -> r.ProviderKeys:
        return self._http.change(r.ProviderKeys, "POST", "admin/oidc/refresh-keys")

    def map_group(
        self, group: str, role: str = "member", *, org_id: str | None = None, project_id: str | None = None
    ) -> r.GroupMapping:
        body = given(group=group, role=role, org_id=org_id, project_id=project_id)
        return self._http.change(r.GroupMapping, "POST", "admin/group-mappings", body)

    def group_mappings(self) -> Iterator[r.GroupMapping]:
        return self._http.items(r.GroupMapping, "admin/group-mappings")

    def unmap_group(self, mapping_id: str) -> r.GroupMapping:
        return self._http.change(r.GroupMapping, "DELETE", path("admin", "group-mappings", mapping_id))
