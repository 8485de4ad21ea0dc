import pytest

from fisherkit.runtime import machine

VERSION_1 = {
    "membership": "4:memory:/job/step\n3:cpu,cpuacct:/job\n",
    "memory/job/memory.limit_in_bytes": "1000000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": "1000000",
    "cpu.max": "50000 100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_of_a_container_or_batch_job_bind(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_cpus(), machine.usable_memory()) == (1, 1_000_000)
