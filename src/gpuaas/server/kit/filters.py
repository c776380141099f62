"""What narrows a list."""

from enum import StrEnum

from gpuaas.server.kit.errors import Invalid


def statuses(text: str | None, known: type[StrEnum]) -> list[str] | None:
    asked = [word.strip().lower() for word in text.split(",")] if text else None
    if asked and not set(asked) <= set(known):
        raise Invalid(f"status: must be one or more of {', '.join(known)}, separated by commas.")
    return asked
