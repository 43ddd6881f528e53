def GpuIds():  # noqa: N802
    return [0]
