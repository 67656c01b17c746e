"""Order the versions of a bundle."""

import re

VersionKey = tuple[tuple[int, int, str], ...]


def version_key(version: str) -> VersionKey:
    """A key that sorts versions oldest first. Runs of digits compare as numbers."""
    return tuple(
        (1, int(part), "") if part.isdigit() else (0, 0, part) for part in re.findall("[0-9]+|[a-z]+", version)
    )
