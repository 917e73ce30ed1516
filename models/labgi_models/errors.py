"""The error that the models raise."""


class ModelError(ValueError):
    """Data, weights or settings that a model cannot use. The message names the cause and the cure."""
