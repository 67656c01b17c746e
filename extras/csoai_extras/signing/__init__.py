"""Make keys, events and signed batches. This needs only PyNaCl."""

from .batches import envelope, sign_events, write_batch
from .events import EncodedEvent, encode_event, make_event
from .keys import SigningKey, generate_key, load_key

__all__ = [
    "EncodedEvent",
    "SigningKey",
    "encode_event",
    "envelope",
    "generate_key",
    "load_key",
    "make_event",
    "sign_events",
    "write_batch",
]
