"""The requests of one connection that await an answer, and the way that each of them travels."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from .messages import INVALID_REQUEST, Message, RequestId, RpcError, is_own, notification, request

MAX_PENDING = 50_000


class Exchange(Protocol):
    """What a transport gives for one message from the client: a way on to the server, and a way back."""

    credentials: tuple[str, ...]
    """Whatever tells the server who is calling. Different callers may see different tools."""

    async def to_server(self, message: Message) -> None:
        """Send a message. What comes back goes to `Connection.from_server`. Raises RpcError if nothing will."""

    async def to_client(self, message: Message) -> None:
        """Send a message that belongs to this exchange. If the client has left, do nothing."""

    def check_arguments(self, schema: Message, args: Message) -> None:
        """Raise RpcError if the transport carries a copy of some argument, and the copy differs."""


@dataclass(slots=True)
class Entry:
    """One request. If it is cancelled after it was sent, it keeps its id, since the server may yet answer it."""

    id: RequestId
    method: str
    params: Message
    task: "asyncio.Task[object] | None"
    answer: "asyncio.Future[Message] | None" = None
    """None while the server does not have the request."""
    response: Message | None = None
    response_data: bytes = b""
    """The response as the server sent it. The trail keeps a digest of this."""
    acknowledged: asyncio.Event | None = None
    """For `subscriptions/listen`."""
    failure: RpcError | None = None

    async def forward(self, message: Message, exchange: Exchange) -> Message:
        """Send the request and return the server's response, which the transport also passes to the client."""
        self.answer = asyncio.get_running_loop().create_future()
        try:
            await exchange.to_server(message)
            return await self.answer
        except asyncio.CancelledError:
            if self.failure is None:
                raise
            raise self.failure from None
        except RpcError:
            if self.response is not None:  # It came on another stream.
                return self.response
            self.answer = None
            raise

    def stop(self, failure: RpcError | None = None) -> None:
        """Stop waiting. With a failure the client is told of it, and a call is recorded as raised, not cancelled."""
        if self.task is not None:
            self.failure = failure
            self.task.cancel()


class Pending:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}  # By the id as text, since some servers do not tell 1 from "1".
        self._questions: dict[str, asyncio.Future[Message | None]] = {}
        self.client_can_answer = True

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def find(self, request_id: object) -> Entry | None:
        return None if request_id is None else self._entries.get(str(request_id))

    def open(self, message: Message) -> Entry:
        """Take a client's request. Two with one id are refused, or one's result could be recorded for the other."""
        if is_own(message["id"]) or self.find(message["id"]):
            raise RpcError(INVALID_REQUEST, "this request's id is already in use")
        if len(self._entries) >= MAX_PENDING:
            raise RpcError(INVALID_REQUEST, f"the server has left {MAX_PENDING:,} requests unanswered: connect anew")
        return self._add(message)

    def remove(self, entry: Entry) -> None:
        if self.find(entry.id) is entry:
            del self._entries[str(entry.id)]

    def release(self, entry: Entry) -> None:
        """Nobody waits for this request any longer."""
        entry.task, entry.params = None, {}
        if entry.answer is None:
            self.remove(entry)
        else:
            entry.answer.cancel()

    async def ask_server(self, exchange: Exchange, method: str, params: Message) -> Message:
        """The server's response to a request of the proxy's own, which the client does not see."""
        message = request(method, params)
        entry = self._add(message)
        try:
            return await entry.forward(message, exchange)
        finally:
            self.remove(entry)

    async def ask_client(self, exchange: Exchange, method: str, params: Message) -> Message | None:
        """The client's response to a request of the proxy's own, or None if it has gone."""
        if not self.client_can_answer:
            return None
        message = request(method, params)
        answer = self._questions[message["id"]] = asyncio.Future[Message | None]()
        try:
            await exchange.to_client(message)
            return await answer
        except asyncio.CancelledError:
            await exchange.to_client(notification("notifications/cancelled", {"requestId": message["id"]}))
            raise
        finally:
            del self._questions[message["id"]]

    def hear_client(self, message: Message) -> None:
        """Take the answer to `ask_client`. Only the first counts, and only on the connection that was asked."""
        answer = self._questions.get(message["id"])
        if answer is not None and not answer.done():
            answer.set_result(message)

    def end_questions(self) -> None:
        """The client will send nothing more."""
        self.client_can_answer = False
        for answer in self._questions.values():
            if not answer.done():
                answer.set_result(None)

    def _add(self, message: Message) -> Entry:
        entry = Entry(message["id"], message["method"], message.get("params") or {}, asyncio.current_task())
        self._entries[str(entry.id)] = entry
        return entry
