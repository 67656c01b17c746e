"""Sessions over HTTP, which say what a run is there.

Each `initialize` that the server accepts starts a session, which is one run. The proxy names the session itself,
whether or not the server does, so a client cannot start a run by making up a name. Requests without a session,
which are all those of the stateless era, share one run for as long as the proxy lasts.
"""

import asyncio
import secrets
from collections import OrderedDict
from dataclasses import dataclass, field

from .connection import Connection, Proxy
from .messages import ServerError

MAX_SESSIONS = 10_000  # Many clients never end theirs. The one that has been idle longest goes first.


@dataclass
class Session:
    connection: Connection
    id: str | None = None
    """As the client knows it."""
    servers_id: str | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)

    async def ended(self) -> None:
        await self.over.wait()


class Sessions:
    def __init__(self, proxy: Proxy) -> None:
        self._proxy, self._shared = proxy, proxy.new_scope()
        self._sessions: OrderedDict[str, Session] = OrderedDict()

    def find(self, session_id: str | None, *, initialising: bool = False) -> Session | None:
        """None if the id names no session."""
        if session_id is None:
            return Session(Connection(self._proxy, self._proxy.new_scope() if initialising else self._shared))
        if session_id in self._sessions:
            self._sessions.move_to_end(session_id)
        return self._sessions.get(session_id)

    def start(self, session: Session, servers_id: str | None) -> None:
        """The server has accepted `initialize`. A second one in the same session goes on with the same run."""
        session.servers_id = servers_id or session.servers_id
        if session.id is None:
            if len(self._sessions) >= MAX_SESSIONS:
                self.end(next(iter(self._sessions.values())))
            session.id = secrets.token_hex(16)
            self._sessions[session.id] = session

    def end(self, session: Session, failure: ServerError | None = None) -> None:
        if self._sessions.pop(session.id or "", None):
            session.connection.end(failure)
            session.over.set()
