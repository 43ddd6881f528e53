import pytest

from ctfix.pipeline.memory import memory_bytes


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "1000000\n", "job/step/memory.max": "max\n"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000000\n"}),
    ],
    ids=["SLURM, cgroup 2", "container, cgroup 1"],
)
def test_the_default_stays_below_the_control_groups_limit(line, limits, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_bytes(None, tmp_path) == 800_000


def test_a_system_without_control_groups_has_a_default(tmp_path):
    assert memory_bytes(None, tmp_path) > 800_000
