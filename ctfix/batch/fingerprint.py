"""A digest that tells whether a scan's settings differ from those of its result."""

from dataclasses import fields

from ctfix.pipeline.job import CorrectionName, Options
from ctfix.pipeline.snapshot import digest_of, snapshot
from ctfix.settings.profile import load_user_settings

# These change how a result is made, not what it is; profile and settings count by their values.
_NOT_COMPARED = ("engine", "memory", "profile", "settings")


def settings_digest(corrections: tuple[CorrectionName, ...], options: Options) -> str:
    """Only what the user chose counts, so that new defaults, profiles and weights redo nothing."""
    choices = load_user_settings(options.profile, options.settings)
    chosen = {
        field.name: getattr(options, field.name)
        for field in fields(options)
        if field.name not in _NOT_COMPARED and getattr(options, field.name) != field.default
    }
    if profile := choices.profile:
        chosen["profile"] = profile.name if profile.is_shipped else dict(profile.values)
    models = (options.weights, choices.keys.truncation_weights, choices.keys.metal_weights)
    weights = [snapshot(path).digest for path in models if path and path.exists()]
    return digest_of([corrections, chosen, dict(choices.overrides), weights])
