from dataclasses import dataclass


@dataclass(frozen=True)
class Address:
    """The app that a request's Host names."""

    allocation_id: str
    port: int
    origin: str

    @property
    def secure(self) -> bool:
        return self.origin.startswith("https:")

    @property
    def inner_host(self) -> str:
        """As the app knows itself. Many refuse any other name, against DNS rebinding."""
        return f"localhost:{self.port}"
