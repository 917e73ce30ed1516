"""Why an image fails its fit check, in the words of the window and the doctor alike."""

from collections.abc import Iterable

from labgi.data.notices import Notice

_CAUSES = ("order", "changed", "prior_mismatch", "worse_than_textbook", "blocked")  # the gravest first


def why_unfit(notices: Iterable[Notice]) -> str:
    """For a result that has signal, but does not fit."""
    texts = {notice.code: notice.text for notice in notices}
    cause = next((texts[code] for code in _CAUSES if code in texts), "")
    return f"The image does not explain the data. {cause}".strip()
