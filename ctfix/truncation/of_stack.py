"""Whether a reconstructed stack is truncated, and which model corrects it."""

from ctfix.air import air_value
from ctfix.blocks.workspace import Workspace
from ctfix.correction import Request
from ctfix.data import Outcome, Volume
from ctfix.learning.weights import Weights
from ctfix.truncation.circle import find_circle, touches_rim
from ctfix.truncation.outcomes import SMALLEST_FIELD, applied, untouched


def correct_stack(
    volume: Volume, work: Workspace, request: Request, method: str
) -> tuple[Volume, Outcome]:
    circle, air = find_circle(volume), air_value(volume)
    if 2 * circle.radius < SMALLEST_FIELD or not touches_rim(volume, circle, air):
        return volume, untouched(method, "the sample lies inside the field of view")
    from ctfix.truncation import stacks

    stack = stacks.PolarStack.of(volume, circle, air, work)
    weights = Weights.for_model("truncation-stack", request.weights)
    result = stacks.by_model(stack, work, request.sample_diameter_mm, weights)
    if result is None:
        return volume, untouched(method, "the sample crosses the field's edge without an artifact")
    if method == "pidnet":
        weights = Weights.for_model("pidnet", request.weights)
        return stacks.by_pidnet(stack, work, weights), applied(method, {}, weights)
    return result[0], applied(weights.model, result[1], weights)
