"""Whether a reconstructed stack is truncated, and which model corrects it."""

from ctfix.compute.backend import Backend
from ctfix.corrections import Request, add_finding
from ctfix.corrections.truncation import outcomes
from ctfix.corrections.truncation.circle import find_circle, reaches_edge
from ctfix.corrections.truncation.parameters import Diagnosis, Estimate
from ctfix.data import Outcome, Volume
from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from ctfix.stack.grey_scale import air_value, is_air_known

SMALLEST_FIELD = 24  # pixels across; in fewer, the rim cannot be told from the middle
# Shares of the image's mean.
_CLEAR_CUPPING = 0.12
_WORRYING_ARTIFACT = 0.03
_HIGH_CONFIDENCE = 0.95  # of the model; a faint artifact needs this much


def estimate_for_stack(volume: Volume, backend: Backend, request: Request, method: str) -> Estimate:
    """Estimate the artifact if the stack shows truncation, or if the user named the method."""
    circle, air, is_named = find_circle(volume), air_value(volume), request.method != "auto"
    is_cut = reaches_edge(volume, circle, air)
    if not (is_cut or is_named):
        return Estimate(outcomes.untouched(method, "the sample lies inside the field of view"))
    if 2 * circle.radius < SMALLEST_FIELD:
        small = f"the field of view is under {SMALLEST_FIELD} pixels wide"
        if is_named:
            raise InputError(f"--method {method} cannot be used: {small}. Give larger slices.")
        step = "Give larger slices, or the projections."
        return Estimate(outcomes.undecided(method, "warn", small, step))
    from ctfix.corrections.truncation.stack_artifact import PolarStack

    stack = PolarStack(volume, circle, air, backend)
    weights = Weights.for_model("truncation-stack", request.weights)
    diagnosis = stack.diagnose(weights, request.sample_diameter_mm)
    declined = _reason_to_decline(diagnosis, volume, request, method)
    if declined and not is_named:
        return Estimate(declined)
    artifact, measures = diagnosis.artifact, {"expected_error_share": diagnosis.expected_error}
    if method == "pidnet":
        weights = Weights.for_model("pidnet", request.weights)
        artifact, measures = stack.estimate_by_pidnet(weights), {}
    outcome = outcomes.applied(weights.model, measures, weights)
    if declined or not is_cut:
        outcome = outcomes.warn_unneeded(outcome)
    elif circle.mask_radius is None:
        text = "The slices do not mark their field of view. Trust only the inscribed circle."
        outcome = add_finding(outcome, "info", text)
    return Estimate(outcome, artifact)


def _reason_to_decline(
    diagnosis: Diagnosis, volume: Volume, request: Request, method: str
) -> Outcome | None:
    """The outcome that says why a sample that reaches the edge is left; None to correct it.

    Cupping towards the edge is clear evidence, and shows whatever value air has. Where the
    scanner's software padded the sinogram, a faint and nearly level error is all that is left. The
    model sees that by comparing with air, which needs a true zero in the grey values.
    """
    knows_air = is_air_known(volume)
    # The model can mistake a wrong value of air for cupping; then the slices must show it too.
    is_cupped = diagnosis.cupping > _CLEAR_CUPPING and (knows_air or diagnosis.is_rise_seen)
    if diagnosis.confidence > 0.5 and is_cupped:
        return None
    if not knows_air:
        return outcomes.undecided(
            method,
            "info" if request.is_automatic else "warn",
            "the sample reaches the edge without cupping, and the grey values have no known zero",
            "A cut-out of a complete scan needs no correction; else give the projections.",
        )
    if diagnosis.confidence < (0.5 if diagnosis.rms > _WORRYING_ARTIFACT else _HIGH_CONFIDENCE):
        return outcomes.untouched(method, "the sample crosses the field's edge without an artifact")
    # A medical scanner's own shading is as large as a faint artifact, and is not ours to change.
    is_shading = volume.unit == "HU" and diagnosis.peak < _CLEAR_CUPPING
    would_correct = diagnosis.confidence >= _HIGH_CONFIDENCE and not is_shading
    if would_correct and not request.is_automatic:
        return None
    step = "Run ctfix truncation" if would_correct else "Correct the projections"
    return outcomes.undecided(
        method,
        "warn" if diagnosis.rms > _WORRYING_ARTIFACT or not request.is_automatic else "info",
        f"the sample reaches the edge, and its values may be off by about {diagnosis.rms:.0%}",
        f"{step}, if it was wider than the scanner's field.",
    )
