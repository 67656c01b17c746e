"""A completed job as an EvaluateResponse."""

import json
import sys
from collections.abc import Callable, Iterator
from typing import cast

from llama_stack_api import EvaluateResponse
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from .store import JobStore, Record
from .task import PIECE_BYTES

SCORING_FUNCTION = "csoai::state"


def respond(store: JobStore, record: Record, afterwards: Callable[[], None] = lambda: None) -> EvaluateResponse:
    """Blocks. The rows appear twice, as `generations` and as `score_rows`.

    Over HTTP they go from the store to the socket as they are, in a Response that the stack's route passes on.
    Building the model for a large result would take more time and memory, and would stall every other request.
    """
    before = b'{"generations":['
    between = f'],"scores":{{"{SCORING_FUNCTION}":{{"score_rows":['.encode()
    after = f'],"aggregated_results":{json.dumps(record.outcome["counts"])}}}}}}}'.encode()
    size = record.outcome["bytes"]
    in_process = "llama_stack.core.library_client" in sys.modules  # That client can only take a model.

    if in_process or size <= PIECE_BYTES:
        rows = b"".join(store.pieces(record))
        afterwards()
        body = b"".join([before, rows, between, rows, after])
        if in_process:
            return EvaluateResponse(**json.loads(body))
        return cast(EvaluateResponse, Response(body, media_type="application/json"))

    def stream() -> Iterator[bytes]:
        yield before
        yield from store.pieces(record)
        yield between
        yield from store.pieces(record)
        yield after

    # With the length declared, a client notices a result that breaks off.
    length = len(before) + len(between) + len(after) + 2 * size
    headers = {"content-length": str(length), "content-type": "application/json"}
    response = StreamingResponse(stream(), headers=headers, background=BackgroundTask(afterwards))
    return cast(EvaluateResponse, response)
