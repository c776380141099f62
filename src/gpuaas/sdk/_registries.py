from collections.abc import Iterator
from types import NoneType

from gpuaas.sdk._transport import Area, path
from gpuaas.wire.images import Registry


class Registries(Area):
    def login(self, host: str, username: str, password: str) -> Registry:
        """The project's images from that host are then pulled with it. The password is not shown again."""
        body = {"username": username, "password": password}
        return self._http.change(Registry, "PUT", path("registries", host), body)

    def list(self) -> Iterator[Registry]:
        return self._http.items(Registry, "registries")

    def logout(self, host: str) -> None:
        self._http.change(NoneType, "DELETE", path("registries", host))
