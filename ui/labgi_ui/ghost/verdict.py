"""How a reconstruction is put before the user, in every view."""

from labgi.ghost.methods import METHODS
from labgi.ghost.result import Reconstruction
from labgi_ui.context import Context
from labgi_ui.theme import Tone
from labgi_ui.widgets.image_view import ImageView


def present(view: ImageView, result: Reconstruction, caption: str) -> None:
    """Without signal, any prior makes shapes of the noise, so only a correlation is shown."""
    if result.has_signal or (result.method in METHODS and METHODS[result.method].kind == "correlation"):
        view.set_image(result.values)
        view.set_notice("" if result.has_signal else "No signal: this is noise.", "bad")
    else:
        view.clear(f"No signal: {result.method} would invent a picture, so none is shown.", "bad")
    view.set_caption(caption)


def verdict(context: Context) -> tuple[str, Tone]:
    pipeline = context.pipeline
    if pipeline is None:
        if context.info is not None:
            return "This rig measures fringes, and makes no ghost image.", "plain"
        return "Press Start, or F5." if context.source else "Choose a rig, or open a file.", "plain"
    if pipeline.problem:
        return pipeline.problem, "bad"
    if (image := pipeline.image) is None:
        return "Waiting for the first image…", "plain"
    result = image.reconstruction
    if not result.has_signal:
        return "No signal: these buckets hold no image for these patterns.", "bad"
    if not image.trust.prior_fits:
        return "Signal, but the prior does not fit the data, and may invent the picture.", "bad"
    lag = f", at a lag of {result.lag}" if result.lag else ""
    if result.warnings:
        return f"Signal{lag}. Read the note under Trust.", "warning"
    return f"Signal: the buckets hold an image{lag}.", "good"
