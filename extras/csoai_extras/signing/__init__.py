"""Make keys, events, signed batches and signed files. This needs only PyNaCl."""

from .batches import envelope, sign_events, write_batch
from .corrections import OldBatch
from .events import EncodedEvent, encode_event, make_event
from .keys import SigningKey, generate_key, load_key
from .revocation import revoke_key
from .single_file import sign_file

__all__ = [
    "EncodedEvent",
    "OldBatch",
    "SigningKey",
    "encode_event",
    "envelope",
    "generate_key",
    "load_key",
    "make_event",
    "revoke_key",
    "sign_events",
    "sign_file",
    "write_batch",
]
