from collections.abc import Iterator
from types import NoneType

from gpuaas.sdk._transport import Area, path
from gpuaas.wire.volumes import Secret


class Secrets(Area):
    def set(self, name: str, value: str) -> Secret:
        """The value is not shown again."""
        return self._http.change(Secret, "PUT", path("secrets", name), {"value": value})

    def list(self) -> Iterator[Secret]:
        return self._http.items(Secret, "secrets")

    def delete(self, name: str) -> None:
        self._http.change(NoneType, "DELETE", path("secrets", name))
