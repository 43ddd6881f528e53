"""Words for the shell to complete. Where none fits, it offers file names."""


def profile_names() -> list[str]:
    from ctfix.settings.profile import named_profiles

    return list(named_profiles())


def profile_keys(incomplete: str) -> list[str]:
    from ctfix.settings.profile import Keys

    keys = [f"{key}=" for key in Keys.model_fields if key.startswith(incomplete)]
    # After a lone match the shell would add a space, where the value belongs.
    return [*keys, f"{keys[0]}VALUE"] if len(keys) == 1 else keys


def materials() -> list[str]:
    from ctfix.physics.spectrum import MATERIALS

    return list(MATERIALS)
