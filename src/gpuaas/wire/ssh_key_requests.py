"""What the API accepts about SSH keys."""

from pydantic import Field

from gpuaas.wire.requests import Body, Title
from gpuaas.wire.ssh_keys import MAX_TEXT_LENGTH


class NewSshKey(Body):
    public_key: str = Field(max_length=MAX_TEXT_LENGTH, exclude=True)
    name: Title | None = None
