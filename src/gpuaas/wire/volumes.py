"""What the API answers with, about volumes and what else a workload is given."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal


@dataclass(frozen=True, kw_only=True)
class Volume:
    """It is charged for `size_gib` or, once it is measured to hold more, for that, in whole GiB."""

    id: str
    name: str
    project_id: str
    created_by: str
    status: str
    """`available`, or `lost` with its node."""
    size_gib: int
    used_bytes: int
    measured_at: datetime | None
    file_system: str | None
    node_id: str | None
    """Without a file system, null until its first mount or upload."""
    mounted_by: list[str]
    """The names of the allocations that have it, or that wait to start with it."""
    hourly_price: Decimal
    cost: Decimal
    currency: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class FileSystem:
    id: str
    name: str
    node_labels: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class FileSystemDetail(FileSystem):
    path: str
    org_ids: list[str]
    volumes: int


@dataclass(frozen=True, kw_only=True)
class HostMount:
    id: str
    name: str
    path: str
    node_labels: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class HostMountDetail(HostMount):
    source: str
    project_ids: list[str]


@dataclass(frozen=True, kw_only=True)
class SiteUser:
    user_id: str
    username: str
    login: str
    uid: int
    gid: int
    groups: dict[str, int]
    home: str | None


@dataclass(frozen=True, kw_only=True)
class NodeFile:
    """In a volume, or in a home that was kept."""

    path: str
    kind: str
    """`file`, `folder`, `link` or `other`."""
    size_bytes: int | None
    modified_at: datetime


@dataclass(frozen=True, kw_only=True)
class SentFolder:
    id: str
    size_bytes: int
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class PackedFolder(SentFolder):
    """The SDK adds what it put in."""

    files: dict[str, float]
    """Each name, with the file's Unix time."""


@dataclass(frozen=True, kw_only=True)
class Fetched:
    """What the SDK made of an archive."""

    files: int
    size_bytes: int
    left_out: dict[str, str]
    """Each name, with the reason."""


@dataclass(frozen=True, kw_only=True)
class Secret:
    """Never its value."""

    id: str
    name: str
    project_id: str
    updated_at: datetime
