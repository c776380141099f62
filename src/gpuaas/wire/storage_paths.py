"""Paths in a project's storage. The rules keep each one safe to use on a client's disk too."""

import re
import unicodedata

from gpuaas.wire.problem import Problem

MAX_PATH_BYTES, MAX_NAME_BYTES = 1024, 255
_LEADS_OUT = re.compile(r"^[/\\]|^[A-Za-z]:([/\\]|$)|(^|[/\\])\.\.([/\\]|$)")
# U+FFFD is what bytes that are not UTF-8 have become, so two such names could be taken for one.
_UNFIT = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")


class BadPath(Problem):
    code = "validation_error"


class PathLeadsOut(BadPath):
    code = "storage_path_traversal"


def normal(text: str) -> str:
    """Without `.` and spare slashes, and with accents composed. The top folder is the empty path."""
    if text != "/" and _LEADS_OUT.search(text):
        raise PathLeadsOut(
            "A path cannot be absolute or hold `..`. Write it from the top, as in data/train.csv."
        )
    if _UNFIT.search(text):
        raise BadPath("A name must be UTF-8, without backslashes or control characters. Rename it.")
    names = [name for name in unicodedata.normalize("NFC", text).split("/") if name not in ("", ".")]
    if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        raise BadPath(f"A name is over the limit of {MAX_NAME_BYTES} bytes. Shorten it.")
    if len((path := "/".join(names)).encode()) > MAX_PATH_BYTES:
        raise BadPath(f"The path is over the limit of {MAX_PATH_BYTES} bytes. Shorten it.")
    # Dropping a leading `./` may have bared a drive letter.
    return path if path == text else normal(path)


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def folders_above(path: str) -> list[str]:
    return [path[:end] for end, character in enumerate(path) if character == "/"]
