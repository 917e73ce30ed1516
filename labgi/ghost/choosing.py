"""Choosing among the ways to read a file: the right one explains the buckets far better."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.files.choices import ChoiceNeededError, as_text
from labgi.files.interpretation import Interpretation, Series
from labgi.files.pattern_generators import BASES
from labgi.ghost.layout_evidence import DECISIVE, JUDGED_SHOTS, Evidence, evidence
from labgi_models.optics.bases import BasisPatterns

Judged = Mapping[Interpretation, Evidence]

MODEL_ERROR = 0.03  # of an image's evidence. Real images follow no law, so closer calls are not trusted.
FAINT = 0.2  # of the clearest column's evidence, under which another is no rival

_BUCKET_NAME = re.compile(r"bucket|measurement|signal|(^|/)obj", re.IGNORECASE)
_QUESTIONS = {
    "column": "has several arrays that could be the buckets",
    "variable": "has several arrays that could be the patterns",
    "patterns": "fits several kinds of pattern",
    "channels": "could be one table, or have several channels for each shot",
    "gaps": "has a blank line or a skipped number, which may or may not be a missing reading",
    "numbers": "has a column that may or may not number the patterns",
    "pairs": "may or may not hold the readings of inverse patterns",
    "pair_order": "has pairs that could be arranged in several ways",
    "loops": "may or may not go through its patterns several times",
    "shot_axis": "has patterns whose shots could run along either end",
    "shape": "fits several shapes of image",
    "column_major": "has patterns that could be flattened by rows or by columns",
    "samples_per_pattern": "may or may not be a raw trace",
}


def choose(offers: Sequence[Interpretation], where: str) -> Interpretation:
    """The one that stands out. If none does, it raises the question that would settle it."""
    if len(offers) == 1 and not offers[0].refusal:
        return offers[0]
    judged: Judged = {offer: each for offer in offers if (each := evidence(offer)).total > DECISIVE}
    if judged:
        judged = _of_one_signal(judged, where)
    else:  # as with a dark run or a moving object, which is no reason to refuse an ordinary file
        plain = [offer for offer in offers if not offer.refusal]
        named = [offer for offer in plain if all(map(_BUCKET_NAME.search, offer.choices["column"]))]
        judged = dict.fromkeys(named or plain, Evidence(0, 0))
    if not judged:
        raise min(offers, key=lambda offer: offer.surprise).refusal or LabgiError()
    margin = DECISIVE + MODEL_ERROR * max(0, *(each.image for each in judged.values()))
    # Each unusual assumption costs more than the margin, so the usual wins where the data cannot tell.
    scores = {offer: each.total - 1.5 * margin * offer.surprise for offer, each in judged.items()}
    best = max(scores, key=scores.__getitem__)
    if rivals := [offer for offer in judged if _repeats_more(offer, best, judged)]:
        rival = max(rivals, key=lambda offer: (_showings(offer), scores[offer]))
        # Four loops of a basis also read as one of twice the side, on an object in one strip.
        if (
            rival.patterns.shape != best.patterns.shape
            and judged[rival].total < judged[best].total + margin / 2
        ):
            raise _question([rival, best], where, "shape") or LabgiError()
        return rival
    # Either folding of a basis holds the same pixels, and a simple object can look better in the wrong one.
    is_refolded = isinstance(best.patterns, BasisPatterns) and best.choices["column_major"]
    if is_refolded and (question := _question([best, *offers], where, "column_major")):
        raise question
    if question := _question([offer for offer in scores if scores[offer] > scores[best] - margin], where):
        raise question
    if doubt := _question(
        [best, *(o for o in judged if judged[o].total > judged[best].total + margin)], where
    ):
        return best.assuming(Notice("layout_in_doubt", f"The usual layout is taken, but {doubt}"))
    return best


def with_order_checked(found: Interpretation) -> Interpretation:
    """With a notice, if the Hadamard order that the user named explains far less than another one does."""
    basis, named = found.patterns, str(found.choices.get("patterns"))
    if not isinstance(basis, BasisPatterns) or basis.kind != "hadamard" or found.numbers is None:
        return found
    rows = np.flatnonzero(found.numbers < JUDGED_SHOTS)
    if not len(rows):
        return found
    first, start = found.rows(rows), basis.take(rows)
    height, width = basis.image_shape
    shape = (width, height) if found.choices["column_major"] else (height, width)  # which only transposes it
    orders = {
        recipe: replace(
            first,
            patterns=replace(start, image_shape=shape, index=make(shape).index[first.numbers]),
            samples=None,
        )
        for recipe, make in BASES.items()
        if recipe.startswith("hadamard")
    }
    gains = {recipe: evidence(offer, (0,)).image for recipe, offer in orders.items()}
    best = max(gains, key=gains.__getitem__)
    bar = 0.85 * gains[best] - 2 * DECISIVE  # some orders are so alike that chance favours the wrong one
    if bar < max(0, gains[named]) or bar < evidence(orders[named]).image:  # a lag may be all that is wrong
        return found
    text = f"The buckets fit the order {best} far better than {named}, so this image is probably wrong."
    return found.assuming(Notice("order", f"{text} Give that order as --patterns."))


def _of_one_signal(judged: Judged, where: str) -> Judged:
    """Those that take the right columns. Several may hold an image, and the clearest need not be wanted."""
    best = {_source(offer): offer for offer in sorted(judged, key=judged.__getitem__)}
    bar = max(DECISIVE, FAINT * max(judged[offer].image for offer in best.values()))
    best = {
        source: offer
        for source, offer in best.items()
        if judged[offer].image > (DECISIVE if offer.choices.get("pair_order") == "columns" else bar)
    }
    alone = {names[0]: offer for (names, is_apart), offer in best.items() if len(names) == 1 and not is_apart}
    if not best:
        return judged
    if len(alone) < 2:
        # A matrix is judged against its other uses, but channels not against the only one that has an image.
        sources = {(names, is_apart) for names, is_apart in best if not (alone and is_apart and names[1:])}
    elif together := [source for source in best if set(source[0]) == alone.keys()]:
        sources = {min(together)}  # a pair rather than two channels
    elif len(named := [name for name in alone if _BUCKET_NAME.search(name)]) == 1:
        sources = {_source(alone[named[0]])}
    else:
        clearest = max(alone.values(), key=judged.__getitem__)
        if not all(_is_copy(offer.values, clearest.values) for offer in alone.values()):
            problem = f"{where} has several arrays that hold an image. To keep them all, add --channels."
            raise ChoiceNeededError(problem, "column", sorted(alone))
        sources = {_source(clearest)}
    return {offer: each for offer, each in judged.items() if _source(offer) in sources}


def _repeats_more(one: Interpretation, other: Interpretation, judged: Judged) -> bool:
    """Whether it does as well with more loops or with halves. Without them, the image would be a comb."""
    if not isinstance(one.patterns, BasisPatterns) or _source(one) != _source(other):
        return False
    if any(one.choices.get(option) != other.choices.get(option) for option in ("numbers", "gaps")):
        return False
    ours, theirs = judged[one], judged[other]
    added = (ours.total - ours.image) - (theirs.total - theirs.image)  # by the agreement of the repeats
    is_alike = one.choices.get("pair_order") in ("halves", other.choices.get("pair_order"))
    is_as_good = ours.image > DECISIVE and ours.total > 0.9 * theirs.total and added > 0.3 * theirs.image
    return is_alike and is_as_good and _showings(one) > _showings(other)


def _showings(offer: Interpretation) -> int:
    """Of each pattern, counting its inverse."""
    return int(offer.choices.get("loops", 1)) * (1 + (offer.is_inverse is not None))


def _source(offer: Interpretation) -> tuple[tuple[str, ...], bool]:
    """Its arrays, and whether they are kept apart as channels."""
    return offer.choices["column"], bool(offer.choices.get("channels"))


def _is_copy(one: Series, other: Series) -> bool:
    """As counts and volts are, or the mean and the peak of one detector."""
    if one.shape != other.shape:
        return False
    read = np.flatnonzero(np.isfinite(one + other))[:JUDGED_SHOTS]
    return bool(
        np.asarray(np.corrcoef([each[read].argsort().argsort() for each in (one, other)]))[0, 1] > 0.9
    )


def _question(tied: Sequence[Interpretation], where: str, only: str = "") -> ChoiceNeededError | None:
    """About the first option in which they differ."""
    for option in [only] if only else _QUESTIONS:
        values = dict.fromkeys(as_text(option, offer.choices.get(option, "none")) for offer in tied)
        if len(values) > 1:
            return ChoiceNeededError(f"{where} {_QUESTIONS[option]}.", option, values)
    return None
