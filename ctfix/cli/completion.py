"""Words for the shell to complete. Where none fits, it offers file names."""

from collections.abc import Callable

from ctfix.pipeline.job import CorrectionName


def profile_names() -> list[str]:
    from ctfix.settings.profile import named_profiles

    return list(named_profiles())


def profile_keys(incomplete: str) -> list[str]:
    from ctfix.settings.profile import Keys

    keys = [f"{key}=" for key in Keys.model_fields if key.startswith(incomplete)]
    # After a lone match the shell would add a space, where the value belongs.
    return [*keys, f"{keys[0]}VALUE"] if len(keys) == 1 else keys


def methods_of(*corrections: CorrectionName) -> Callable[[], list[str]]:
    def methods() -> list[str]:
        from ctfix.pipeline import steps

        return steps.methods_of(corrections)

    return methods


def materials() -> list[str]:
    from ctfix.physics.spectrum import MATERIALS

    return list(MATERIALS)
