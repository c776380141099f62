"""Names of OCI images and registries, by the grammar of the distribution project."""

import re
from dataclasses import dataclass
from datetime import datetime

DOCKER_HUB = "docker.io"

_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io", "hub.docker.com")
_HOST = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*(:[0-9]{1,5})?")
_PATH_PART = re.compile(r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LONGEST_NAME = 255


@dataclass(frozen=True, kw_only=True)
class Registry:
    """A project's login. No route shows its password."""

    id: str
    host: str
    username: str
    project_id: str
    updated_at: datetime


def registry(text: str) -> str:
    """In its one spelling. Raises ValueError."""
    host = re.sub(r"^https?://|(/v[12])?/?$", "", text.strip().lower())
    if len(host) > _LONGEST_NAME or not _HOST.fullmatch(host):
        raise ValueError("must be a registry's host name, such as ghcr.io or registry.example.org:5000")
    return DOCKER_HUB if host in _HUB_ALIASES else host


def reference(text: str) -> str:
    """With its registry, and a tag or else a digest, so that no node's settings decide what it means."""
    text = text.strip().removeprefix("docker://")
    if "://" in text or re.search(r"\s", text):
        raise ValueError("must be an image's name alone, such as ubuntu:24.04 or ghcr.io/team/app:1.2")
    name, pinned, digest = text.partition("@")
    if pinned and not _DIGEST.fullmatch(digest.lower()):
        raise ValueError("must have `sha256:` and 64 hex digits after its @")
    first, slash, rest = name.partition("/")
    named = slash and (first == "localhost" or "." in first or ":" in first)
    host, path = (registry(first), rest) if named else (DOCKER_HUB, name)
    path, tagged, tag = path.partition(":")
    if tagged and not _TAG.fullmatch(tag):
        raise ValueError("must have a tag of letters, digits, dots, dashes and underscores after its colon")
    if len(f"{host}/{path}") > _LONGEST_NAME:
        raise ValueError(f"must have a name of at most {_LONGEST_NAME} characters")
    if not all(map(_PATH_PART.fullmatch, path.split("/"))):
        raise ValueError("must have a name of lower-case letters, digits and . _ - /, such as ubuntu:24.04")
    if host == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return f"{host}/{path}@{digest.lower()}" if pinned else f"{host}/{path}:{tag or 'latest'}"


def registry_of(full_reference: str) -> str:
    return full_reference.partition("/")[0]
