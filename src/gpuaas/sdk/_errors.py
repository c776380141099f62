from gpuaas.wire.resources import ErrorBody


class GpuaasError(Exception):
    """The base of all that the client raises."""


class Unreachable(GpuaasError):
    """No gpuaas server answered, even after retries."""


class FileProblem(GpuaasError):
    """A folder of this machine cannot be sent, or written to."""


class NotSignedIn(GpuaasError):
    """Neither the arguments, the environment nor a saved sign-in names a server."""


class ApiError(GpuaasError):
    """The server refused. `code` is stable, and the message says what to do."""

    def __init__(self, status: int, body: ErrorBody) -> None:
        super().__init__(body.message)
        self.status = status
        self.code = body.code
        self.message = body.message
        self.correlation_id = body.correlation_id
        self.details = body.details
