"""What the API accepts about slices, and about the upkeep of nodes."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool, StringConstraints

from gpuaas.wire.requests import Body, GpuCount, Name, Reason

_Part = Annotated[str, Field(max_length=256)]


def _sha256(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:")
    if len(digits) != 64 or set(digits) - set("0123456789abcdef"):
        raise ValueError("must be 64 hexadecimal digits, as `sha256sum` prints them")
    return digits


def _fetchable(url: str) -> str:
    if not url.startswith(("https://", "http://", "file:///")) or " " in url or not url.isprintable():
        raise ValueError(
            "must start with https://, http:// or, for a file on every node, file:///, and hold no space"
        )
    return url


class VmImageSource(Body):
    # It may be signed.
    url: Annotated[
        str, StringConstraints(strip_whitespace=True, max_length=4096), AfterValidator(_fetchable)
    ] = Field(exclude=True)
    sha256: Annotated[str, AfterValidator(_sha256)]
    description: str = Field("", max_length=1000)
    uefi: StrictBool = Field(False, description="Boot it with UEFI, as GPUs with much memory need.")
    default: StrictBool = False


class SlotApproval(Body):
    """Parts are named, so that nothing is approved but what the admin has seen."""

    disk: _Part | None = Field(None, description="An NVMe disk's WWID. It will be erased.")
    fabric_function: _Part | None = None


class NewSnapshot(Body):
    name: Name | None = None


class Resizing(Body):
    gpus: GpuCount


class Vouching(Body):
    reason: Reason
    gpu_id: _Part | None = Field(None, description="Only what blocks this GPU.")


class GpuCheck(Body):
    reset: StrictBool = True


class Clearance(Body):
    reason: Reason


class NewRollout(Body):
    wave_size: int = Field(10, ge=1, le=200, strict=True, description="After a first wave of one node.")
    soak: int = Field(300, ge=0, le=86400, strict=True, description="Seconds that a wave must stay well.")
    nodes: list[Annotated[str, Field(max_length=128)]] = Field(
        [], max_length=10000, description="Ids or names. Without any, all whose version differs."
    )
