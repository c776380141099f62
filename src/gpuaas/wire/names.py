"""Ids and names share URLs and arguments, so everything tells them apart in one way."""

import re

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def is_id(text: str) -> bool:
    return _UUID.fullmatch(text) is not None
