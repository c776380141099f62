"""What any user can do, besides allocations."""

from collections.abc import Iterator
from datetime import datetime
from types import NoneType

from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire import resources as r


class Auth(Area):
    def login(self, username: str, password: str) -> r.Session:
        """Pass the session's `access_token` to a new client."""
        return self._http.change(
            r.Session, "POST", "auth/personal/login", given(username=username, password=password)
        )

    def logout(self) -> None:
        """Revoke this client's token."""
        self._http.change(NoneType, "POST", "auth/logout")

    def me(self) -> r.User:
        return self._http.get(r.User, "users/me")

    def change_password(self, current_password: str, password: str) -> r.User:
        body = given(current_password=current_password, password=password)
        return self._http.change(r.User, "POST", "users/me/password", body)


class Tokens(Area):
    def create(self, name: str, *, expires_in: int | None = None) -> r.NewToken:
        return self._http.change(r.NewToken, "POST", "tokens", given(name=name, expires_in=expires_in))

    def list(self) -> Iterator[r.Token]:
        return self._http.items(r.Token, "tokens")

    def revoke(self, token_id: str) -> None:
        self._http.change(NoneType, "DELETE", path("tokens", token_id))


class Orgs(Area):
    def create(self, name: str) -> r.Org:
        return self._http.change(r.Org, "POST", "orgs", given(name=name))

    def get(self, org_id: str) -> r.Org:
        return self._http.get(r.Org, path("orgs", org_id))

    def list(self) -> Iterator[r.Org]:
        return self._http.items(r.Org, "orgs")


class Projects(Area):
    def create(self, name: str, *, org_id: str | None = None) -> r.Project:
        return self._http.change(r.Project, "POST", "projects", given(name=name, org_id=org_id))

    def get(self, project: str) -> r.Project:
        return self._http.get(r.Project, path("projects", project))

    def list(self) -> Iterator[r.Project]:
        return self._http.items(r.Project, "projects")


class Catalog(Area):
    def skus(self) -> Iterator[r.Sku]:
        return self._http.items(r.Sku, "skus")

    def sku(self, name: str) -> r.Sku:
        return self._http.get(r.Sku, path("skus", name))

    def availability(self) -> Iterator[r.Availability]:
        return self._http.items(r.Availability, "availability")

    def nodes(self) -> Iterator[r.Node]:
        return self._http.items(r.Node, "nodes")


class Billing(Area):
    def balance(self) -> r.Balance:
        return self._http.get(r.Balance, "billing/balance")

    def usage(self, *, since: datetime | None = None, until: datetime | None = None) -> Iterator[r.Usage]:
        """The project's meters that started in that time, newest first. A time without a zone is UTC."""
        return self._http.items(r.Usage, "billing/usage", since=since, until=until)

    def ledger(self) -> Iterator[r.LedgerEntry]:
        return self._http.items(r.LedgerEntry, "billing/ledger")
