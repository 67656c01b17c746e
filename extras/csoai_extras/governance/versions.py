"""Order the versions of a bundle. The format says only that a version is a string that rises."""

import re

VersionKey = tuple[tuple[int, int, str], ...]

MAX_LENGTH = 128
_PRERELEASE, _END, _WORD, _NUMBER, _PRERELEASE_WORD = range(5)
_SEMVER_DASH = re.compile(r"^((?:(?:0|[1-9][0-9]*)\.){2}(?:0|[1-9][0-9]*))-")
_EARLY_WORD = re.compile(r"(?<=[0-9])[-._]?(?=(?:alpha|beta|dev|pre|preview|rc|snapshot)(?![a-z]))")


def version_key(version: str) -> VersionKey:
    """A key that sorts versions oldest first: 9 before 10, and 1.0.0-rc.1 before 1.0.0. Raises ValueError."""
    if len(version) > MAX_LENGTH or not re.fullmatch(r"[0-9A-Za-z][ -}]*", version):
        raise ValueError(f"a version is 1 to {MAX_LENGTH} ASCII characters, and starts with a letter or digit")
    text = re.sub(r"^v(?=[0-9])", "", version.lower()).partition("+")[0]  # SemVer §10: a build has no order.
    text, is_semver = _SEMVER_DASH.subn(r"\1~", text)  # SemVer §11: a pre-release comes before its release.
    if not is_semver:
        text = _EARLY_WORD.sub("~", text)
    release, early, label = text.partition("~")
    prerelease = [(_PRERELEASE, 0, ""), *_parts(label, _PRERELEASE_WORD)] if early else []
    return (*_parts(release, _WORD), *prerelease, (_END, 0, ""))


def _parts(text: str, word_rank: int) -> list[tuple[int, int, str]]:
    runs = re.findall("[0-9]+|[a-z]+", text)
    return [(_NUMBER, int(run), "") if run.isdigit() else (word_rank, 0, run) for run in runs]
