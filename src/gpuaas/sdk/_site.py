"""What an admin tells the cloud about the site's storage and accounts."""

from collections.abc import Iterator, Mapping, Sequence
from types import NoneType

from gpuaas.sdk._transport import Area, given
from gpuaas.sdk._transport import path as route
from gpuaas.wire.volumes import FileSystemDetail, HostMountDetail, SiteUser, Volume


class AllVolumes(Area):
    """Those of every project, by id."""

    def list(self) -> Iterator[Volume]:
        return self._http.items(Volume, "admin/volumes")

    def delete(self, volume_id: str) -> Volume:
        return self._http.change(Volume, "DELETE", route("admin", "volumes", volume_id))


class FileSystems(Area):
    def add(
        self,
        name: str,
        path: str,
        *,
        node_labels: Mapping[str, str] | None = None,
        org_ids: Sequence[str] | None = None,
    ) -> FileSystemDetail:
        body = given(name=name, path=path, node_labels=node_labels, org_ids=org_ids)
        return self._http.change(FileSystemDetail, "POST", "admin/file-systems", body)

    def list(self) -> Iterator[FileSystemDetail]:
        return self._http.items(FileSystemDetail, "admin/file-systems")

    def remove(self, name: str) -> None:
        self._http.change(NoneType, "DELETE", route("admin", "file-systems", name))


class HostMounts(Area):
    def publish(
        self,
        name: str,
        source: str,
        path: str,
        *,
        project_ids: Sequence[str],
        node_labels: Mapping[str, str] | None = None,
    ) -> HostMountDetail:
        """Adds it, or replaces it."""
        body = given(source=source, path=path, project_ids=project_ids, node_labels=node_labels)
        return self._http.change(HostMountDetail, "PUT", route("admin", "host-mounts", name), body)

    def list(self) -> Iterator[HostMountDetail]:
        return self._http.items(HostMountDetail, "admin/host-mounts")

    def withdraw(self, name: str) -> None:
        self._http.change(NoneType, "DELETE", route("admin", "host-mounts", name))


class SiteUsers(Area):
    def set(
        self,
        user: str,
        *,
        uid: int,
        gid: int,
        login: str | None = None,
        groups: Mapping[str, int] | None = None,
        home: str | None = None,
    ) -> SiteUser:
        body = given(uid=uid, gid=gid, login=login, groups=groups, home=home)
        return self._http.change(SiteUser, "PUT", route("admin", "site-users", user), body)

    def list(self) -> Iterator[SiteUser]:
        return self._http.items(SiteUser, "admin/site-users")

    def unset(self, user: str) -> None:
        self._http.change(NoneType, "DELETE", route("admin", "site-users", user))
