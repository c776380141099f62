"""What the API answers with about a project's files."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class StorageEntry:
    path: str
    name: str
    is_folder: bool
    size_bytes: int
    modified_at: datetime


@dataclass(frozen=True, kw_only=True)
class StorageUsage:
    used_bytes: int
    uploading_bytes: int
    quota_bytes: int
    entries: int
    max_entries: int
