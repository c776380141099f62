"""Where a client finds its server and token when it is not given them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gpuaas.wire.files import read_env_file, write_env_file
from gpuaas.wire.folders import default_data_dir


class Credentials(NamedTuple):
    url: str | None
    token: str | None
    project: str | None

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Credentials":
        url, token, project = (variables.get(name, "").strip() or None for name in _VARIABLES)
        return cls(url, token, project)


_VARIABLES = ("GPUAAS_URL", "GPUAAS_TOKEN", "GPUAAS_PROJECT")


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "gpuaas" / "login.env"


def saved_login() -> Credentials:
    return Credentials.of(read_env_file(login_file()))


def save_login(credentials: Credentials) -> None:
    login_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_env_file(
        login_file(), {name: value for name, value in zip(_VARIABLES, credentials, strict=True) if value}
    )


def _sources() -> Iterator[Credentials]:
    yield Credentials.of(os.environ)
    yield saved_login()
    yield Credentials.of(read_env_file(default_data_dir() / "admin.env"))


def resolve(given: Credentials) -> Credentials:
    """Fill the gaps from each source in turn. A token is never sent to a server other than its own."""
    url, token, project = given
    for source in _sources():
        if url and source.url and source.url.rstrip("/") != url.rstrip("/"):
            continue
        url = url or source.url
        token = token or source.token
        # Someone else's project would only be a 404.
        if source.token in (None, token):
            project = project or source.project
        if url and token:
            break
    return Credentials(url, token, project)
