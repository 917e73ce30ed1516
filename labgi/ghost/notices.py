"""What was found on the bench, in the user's words: each flaw with its size, what was done, and the cure."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor

from labgi.data.notices import Notice
from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.series import spans

LISTED = 4  # shots or spans that a sentence names


class Finding(NamedTuple):
    """A notice, and the size of the flaw that it reports."""

    notice: Notice
    size: float | None = None


def _finding(code: str, size: float, text: str) -> Finding:
    return Finding(Notice(code, text), size)


INVERTED = _finding("inverted", 1, "The buckets fall as the light rises, so their sign was inverted.")
LOST_MEAN = _finding(
    "lost_mean",
    1,
    "The fully lit pattern did not give the largest bucket, so that reading was lost or spoilt. The image's "
    "mean level is a guess. Check that the detector is ready when the first pattern is shown.",
)
_RESPONSES = {
    "slow_detector": "The detector is slow: {:.0%} of each reading is left over from the one before. "
    "This was allowed for. Lower the shot rate or the detector's gain, or let it settle longer.",
    "ac_coupling": "The detector is AC-coupled, and loses {:.1%} of the signal in each shot. This was "
    "allowed for. Switch it to DC coupling.",
    "previous_shot": "{:.0%} of each reading belongs to the pattern before. This was allowed for. Delay the "
    "reading, or let the modulator settle longer.",
    "next_shot": "{:.0%} of each reading belongs to the pattern after. This was allowed for. Begin the "
    "reading earlier, or shorten it.",
}


def of_lag(fit: BenchFit) -> tuple[Finding, ...]:
    """The lag, or where it slipped."""
    lags = fit.bench.lags
    if slips := (lags.diff().nonzero()[:, 0] + 1).tolist():
        changes = _listed(
            [f"from {int(lags[row - 1])} to {int(lags[row])} near shot {row:,}" for row in slips]
        )
        cure = "Check the trigger wiring, and whether a device skips pulses."
        return (
            _finding(
                "lag_slip",
                len(slips),
                f"The lag changes {changes}. Each part was paired at its own lag. {cure}",
            ),
        )
    text = f"The buckets have a lag of {int(lags[0])} against the patterns, which was corrected."
    return (_finding("lag", int(lags[0]), text),) if lags[0] else ()


def of_order(order: str) -> Finding:
    """That the patterns were shown in another order, which may be known."""
    cure = (
        f"They fit the Hadamard order {order!r} far better: name that one."
        if order
        else "Check the order in which they were shown."
    )
    return Finding(
        Notice("order", f"The buckets do not fit the patterns in this order, so the image is wrong. {cure}")
    )


def of_change(row: int) -> Finding:
    """That no one image explains the run."""
    text = (
        f"The object moved or changed, most clearly near shot {row:,}, so the image mixes what it was "
        "before and "
        "after. Use a range of the shots, or let the motion be auto."
    )
    return _finding("changed", row, text)


def of_unexplained_change(reason: str, others: Iterable[Finding]) -> Finding:
    """The same, where a motion was looked for."""
    row = next((each.size for each in others if each.notice.code == "changed"), None)
    where = "" if row is None else f", most clearly near shot {row:,}"
    text = f"The object moved or changed{where}. {reason} The image is a mixture: use a range of the shots."
    return Finding(Notice("changed", text), row)


def of_no_motion(reason: str) -> Finding:
    """That the motion which was asked for was not found."""
    return Finding(Notice("no_motion", f"{reason} The image is not compensated."))


def of_bench(fit: BenchFit, bucket_unit: float) -> Iterator[Finding]:
    """Every part of the bench model that was admitted, with sizes in the user's unit of the buckets."""
    yield from _of_readings(fit)
    yield from _of_background(fit, bucket_unit)
    for name, share in fit.bench.response.shares.items():
        if share:
            yield _finding(name, share, _RESPONSES[name].format(share))
    if fit.bench.gain is not None:
        size = float(fit.gain[fit.used].std() / fit.gain[fit.used].mean())
        yield _finding(
            "gain",
            size,
            f"The gain varies by {size:.1%} during the run, which was corrected. Let the laser warm up, "
            "or monitor its power.",
        )
    if fit.bench.variance is not None:
        mean = float(fit.run.buckets[fit.used].mean() - fit.run.zero) * bucket_unit
        yield _finding(
            "photon_noise",
            mean,
            f"The buckets are counts of {mean:.3g} photons on average, so each was weighed by its own noise.",
        )


def _of_readings(fit: BenchFit) -> Iterator[Finding]:
    bench, total = fit.bench, len(fit.run)
    if count := int((~fit.run.readable).sum()):
        yield _finding(
            "missing",
            count,
            f"{count:,} of {total:,} buckets are missing, and were left out: {_shots(~fit.run.readable)}.",
        )
    if count := int(bench.blocked.sum()):
        yield _finding(
            "blocked",
            count,
            f"No light came in {_shots(bench.blocked)}, so those {count:,} were left out. Look for a "
            "blocked beam or a closed shutter.",
        )
    if count := int(bench.clipped.sum()):
        done = (
            "They were kept, so the image is distorted"
            if bench.keeps_clipped
            else "They were left out where other shots could stand in"
        )
        yield _finding(
            "clipping",
            count,
            f"{count:,} of {total:,} buckets are clipped at the detector's limit. {done}. Dim the light, "
            "or lower the gain.",
        )
    if count := int((bench.spikes & fit.is_paired).sum()):
        yield _finding(
            "spikes",
            count,
            f"Left out as spikes or dropouts: {count:,} of {total:,} buckets, at "
            f"{_shots(bench.spikes & fit.is_paired)}.",
        )


def _of_background(fit: BenchFit, unit: float) -> Iterator[Finding]:
    bench, signal = fit.bench, math.sqrt(float(fit.cleaned[fit.used].square().mean())) + 1e-30

    def sized(size: float) -> str:
        return f"{size * unit:.3g} ({abs(size) / signal:.0%} of the signal's fluctuation)"

    def deviation(name: str) -> float:
        return float(fit.curve(name)[fit.used].std())

    if bench.drift:
        size = deviation("drift")
        yield _finding(
            "drift",
            size * unit,
            f"The buckets drift by {sized(size)}, which was removed. Let the laser warm up, and keep out "
            "room light.",
        )
    if bench.steps:
        rows, curve = sorted(bench.steps), fit.curve("steps")
        sizes = [float(curve[row] - curve[row - 1]) for row in rows]
        steps = _listed([f"by {sized(size)} at shot {row:,}" for row, size in zip(rows, sizes, strict=True)])
        yield _finding(
            "steps",
            max(sizes, key=abs) * unit,
            f"The buckets' level jumps {steps}, which was removed. Keep out room light, and check that "
            "the object did not change.",
        )
    if bench.hums:
        size, lines = deviation("hum") * math.sqrt(2), _listed([f"{each:.4g}" for each in bench.hums])
        yield _finding(
            "hum",
            bench.hums[0],
            f"The buckets hum at {lines} cycles a shot, with an amplitude of {sized(size)}. This was "
            "removed. Switch off the room lights, and check the earthing.",
        )
    if bench.monitor and "monitor" in fit.parts:
        size = deviation("monitor")
        yield _finding(
            "monitor",
            size * unit,
            f"The laser's power moves the buckets by {sized(size)}, which was removed with its monitor.",
        )
    if bench.gamma is not None and fit.run.basis is not None:
        size = float(fit.curve("gamma") @ bench.gamma / bench.gamma.square().sum().clamp_min(1e-300)) * float(
            abs(fit.run.basis.weight).max()
        )
        yield _finding(
            "gamma",
            size,
            f"The projector is not linear: its fringes have a second harmonic of {abs(size):.0%}, which "
            "was allowed for. Calibrate its grey levels.",
        )


def _shots(mask: Tensor) -> str:
    names = [
        f"{start:,}" if stop == start + 1 else f"{start:,} to {stop - 1:,}"
        for start, stop in spans(mask)[: LISTED + 1]
    ]
    return f"shot{'s' * (int(mask.sum()) > 1)} {_listed(names)}"


def _listed(names: list[str]) -> str:
    *first, last = names if len(names) <= LISTED else [*names[:LISTED], "more"]
    return f"{', '.join(first)} and {last}" if first else last
