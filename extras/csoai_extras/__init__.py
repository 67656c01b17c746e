"""Everything around the audited core, `csoai_min`: signing, governance, sealing and the framework adapters."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """A feature was used without the extra that installs its dependencies."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap a feature's third-party imports, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the [{extra}] extra, since {error.name} is not installed. "
            f'In the csoai-min checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
