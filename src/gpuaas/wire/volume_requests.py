"""What the API accepts, about volumes and what else a workload is given."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from gpuaas.wire import mounts
from gpuaas.wire.requests import Body, Id, Labels, MountPoint, Name, OrgIds, Username, Word


def _beside_home(path: str) -> str:
    if mounts.overlap(path, mounts.HOME):
        raise ValueError(f"overlaps {mounts.HOME}, which is each workload's own")
    return path


def _fits_passwd(path: str) -> str:
    if ":" in path:
        raise ValueError("must not hold a colon")
    return path


def may_be_login(name: str) -> bool:
    """A sandbox has these names already, and a number would be taken for an id."""
    return name not in ("root", "nobody", "nogroup") and not name.isdecimal()


def _posix_name(name: str) -> str:
    if not may_be_login(name):
        raise ValueError("must not be root, nobody, nogroup or a number")
    return name


SizeGib = Annotated[int, Field(ge=1, le=1_000_000, strict=True)]
NodePath = Annotated[str, Field(max_length=1024), AfterValidator(mounts.absolute)]
SitePoint = Annotated[MountPoint, AfterValidator(_beside_home)]
PosixId = Annotated[int, Field(ge=1, le=2**32 - 2, strict=True)]
PosixName = Annotated[Username, AfterValidator(_posix_name)]


class NewVolume(Body):
    name: Name
    size_gib: SizeGib = 1
    file_system: str | None = Field(None, max_length=128, description="Without it, a node's own disk.")
    node: str | None = Field(None, max_length=128, description="Without it, the first node to mount it.")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.file_system is not None and self.node is not None:
            raise ValueError("give a file_system or a node, not both")
        return self


class VolumeChange(Body):
    size_gib: SizeGib


class NewFileSystem(Body):
    name: Name
    path: NodePath = Field(description="A folder on it, the same on each of its nodes.")
    node_labels: Labels = Field({}, description="Nodes with these have it. Empty means all.")
    org_ids: OrgIds = Field([])


class HostMountSettings(Body):
    source: NodePath
    path: SitePoint = Field(description="Where workloads see it.")
    project_ids: list[Id] = Field(min_length=1, max_length=1000)
    node_labels: Labels = Field({}, description="Nodes with these have it. Empty means all.")


class SiteUserSettings(Body):
    uid: PosixId
    gid: PosixId
    login: PosixName | None = Field(None, description="Without it, the username.")
    groups: dict[PosixName, PosixId] = Field({}, max_length=1000, description="Other groups, by name.")
    home: Annotated[SitePoint, AfterValidator(_fits_passwd)] | None = None


class SecretValue(Body):
    value: Word = Field(min_length=1, exclude=True)
