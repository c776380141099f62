"""Stream requests about the files that a node keeps. A `path` is a list of names, of which none is `..`."""

from msgspec import Struct

from gpuaas.wire.workloads import Place, VolumePlace

NO_SUCH_FILE = "file_not_found"
DEEPEST = 200
"""The most folders, one in another, that can be fetched."""


class Entry(Struct, frozen=True, kw_only=True):
    name: bytes
    kind: str
    size_bytes: int
    modified_at: float


class ListFiles(Struct, frozen=True, kw_only=True, tag="list_files"):
    """One frame follows: a list of entries, in the order of their names."""

    place: Place
    path: list[str]
    after: bytes
    limit: int


class ReadFiles(Struct, frozen=True, kw_only=True, tag="read_files"):
    """A tar archive follows."""

    place: Place
    path: list[str]


class MeasureFiles(Struct, frozen=True, tag="measure_files"):
    """One frame follows: the bytes of disk in use."""

    place: Place


class EraseFiles(Struct, frozen=True, tag="erase_files"):
    """An empty frame follows, once nothing is left."""

    place: Place


class WriteFile(Struct, frozen=True, kw_only=True, tag="write_file"):
    """Three more answers follow the first, which says that the volume's folder is there.

    After the one that says that there is room, the server sends the file. After the one that says that it is on
    disk, the server says GO. The last says that it is in its place.
    """

    place: VolumePlace
    project_id: str
    new: bool
    """As for a mount."""
    path: list[str]
    size_bytes: int
    limit_bytes: int
    """What the volume may hold with it."""


class SendFolder(Struct, frozen=True, tag="send_folder"):
    """The server sends the archive that a workload's start is waiting for. An empty frame answers it."""

    workload_id: str


FileRequest = ListFiles | ReadFiles | MeasureFiles | EraseFiles
