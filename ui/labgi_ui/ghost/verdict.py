"""How a reconstruction is put before the user, in every view."""

from labgi.ghost.methods import METHODS
from labgi.ghost.result import Reconstruction
from labgi.ghost.verdict import why_unfit
from labgi_ui.context import Context
from labgi_ui.ghost.bench_model import flaw_title
from labgi_ui.theme import Tone
from labgi_ui.widgets.channel_view import ChannelView

_PATIENCE_S = 1  # for the last image, before its progress takes the verdict's place
_ROUTINE = ("monitor", "photon_noise")  # notices of a bench with nothing wrong


def present(view: ChannelView, result: Reconstruction, caption: str) -> None:
    """Without signal, any prior makes shapes of the noise, so only a correlation is shown."""
    if result.has_signal or (result.method in METHODS and METHODS[result.method].kind == "correlation"):
        view.set_channels(result.values)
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
    if (seconds := int(pipeline.finishing_s)) > _PATIENCE_S:
        return f"Making the last image from the shots themselves: {seconds} s so far.", "plain"
    if (image := pipeline.image) is None:
        return "Waiting for the first image…", "plain"
    return judged(image.reconstruction)


def judged(result: Reconstruction) -> tuple[str, Tone]:
    """Green only where the image explains the data, and the bench needed no correction."""
    if not result.has_signal:
        return "No signal: these buckets hold no image for these patterns.", "bad"
    codes = [notice.code for notice in result.notices if notice.code not in _ROUTINE]
    if not result.fits:
        return why_unfit(result.notices), "bad"
    lag = f", at a lag of {result.lag}" if result.lag else ""
    if codes:
        names = ", ".join(flaw_title(code) for code in codes)
        return f"The image explains the data{lag}. Read the notes under Trust: {names}.", "warning"
    return f"The image explains the data{lag}.", "good"
