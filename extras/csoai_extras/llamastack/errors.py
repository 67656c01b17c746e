"""The one error that a client is shown."""

from http import HTTPStatus

from llama_stack_api import ConflictError


class HttpError(ConflictError):  # type: ignore[misc]
    """An answer with this status and message.

    The stack has a handler of its own for ConflictError, which honours `status_code`. A ValueError would get the
    right status too, but the server would then drop the connection under the client's next request.
    """

    def __init__(self, status: HTTPStatus, message: str) -> None:
        # The stack cannot encode a lone surrogate, which a request's JSON may hold.
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status_code = status
