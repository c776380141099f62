from typing import Annotated

from pydantic import AfterValidator, Field

from gpuaas.wire import images
from gpuaas.wire.requests import Body, Secret


def _without_colon(username: str) -> str:
    if ":" in username:
        raise ValueError("must not hold a colon. Give the password apart")
    return username


RegistryHost = Annotated[str, AfterValidator(images.registry)]


class RegistryCredentials(Body):
    username: Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_without_colon)]
    password: Secret = Field(
        exclude=True, description="Or an access token. One that can only pull is enough."
    )
