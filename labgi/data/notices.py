"""What labgi tells the user beside a result."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that was found in the data, or done about it.

    Attributes:
        code: A short, fixed name such as "lag". Programs read this, and never the text.
        text: The same in a sentence for the user, with its size and its cure. The wording may change.
    """

    code: str
    text: str

    def __str__(self) -> str:
        return self.text
