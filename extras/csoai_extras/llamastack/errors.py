"""The errors that a client and an operator are shown."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from llama_stack_api import ConflictError

from csoai_min import InputError, printable

DATABASE_DOWN = "the server cannot use its database; try again later"


class HttpError(ConflictError):
    """An answer with this status and message.

    The stack has a handler of its own for ConflictError, which honours `status_code`. A ValueError would get the
    right status too, but the server would then drop the connection under the client's next request.
    """

    def __init__(self, status: HTTPStatus, message: str) -> None:
        # The stack cannot encode a lone surrogate, which a request's JSON may hold.
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status_code = status  # type: ignore[assignment]  # The stack writes the same numbers as httpx.codes.


@contextmanager
def keeping_the_connection() -> Iterator[None]:
    """Give the stack's own refusals the same answer as before, without the dropped connection."""
    try:
        yield
    except ValueError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, str(error)) from None


@contextmanager
def starting() -> Iterator[None]:
    """Have an InputError that stops the server print as one line. SystemExit would not do: the stack exits 0 on it."""
    try:
        yield
    except InputError as unusable:
        ours, previous = unusable, sys.excepthook

        def report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            if error is ours:
                print(f"remote::csoai cannot start: {printable(error)}", file=sys.stderr)
            else:
                previous(kind, error, traceback)

        sys.excepthook = report
        raise
