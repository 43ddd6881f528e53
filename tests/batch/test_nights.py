"""Whole runs of ``ctfix batch``, and the accidents that they must survive, really caused."""

import csv
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import h5py
import psutil
import pytest
import tifffile

from ctfix.batch.child import ResourceLimits
from ctfix.batch.cluster import run_on_cluster
from ctfix.batch.plan import Entry
from ctfix.compute.threads import thread_count
from tests.pipeline.scans import (
    CTFIX,
    contents,
    ctfix,
    read_tiffs,
    reconstruct,
    report_of,
    small_stack,
    start,
    wait_for,
)

QUICK = ("--settle", "0", "--correct", "none", "--engine", "cpu", "--format", "tiff")
LONG_SLICES = 1000


@pytest.fixture
def arguments(inbox, out):
    return ("batch", inbox, "-o", out, *QUICK, "--input", "stack")


@pytest.fixture
def long_scan(inbox):
    """It takes long enough to write for something to go wrong meanwhile."""
    return small_stack(inbox / "long.tif", LONG_SLICES)


def child_caught_writing(parent_pid, out):
    """The process that is writing a result, stopped in the middle of it."""
    wait_for(lambda: any(out.glob(".*.ctfix-work/new/tiff/slice_00000.tif")))
    [child] = [p for p in psutil.Process(parent_pid).children() if "run-job" in p.cmdline()]
    child.suspend()
    return child


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def visible_and_hidden(out):
    """What the output folder holds beyond the batch's own files."""
    return {path.name for path in out.iterdir()} - {
        ".ctfix",
        "index.html",
        "index.csv",
        "batch.log",
    }


def assert_next_run_finishes(arguments, out):
    assert ctfix(*arguments).returncode == 0
    assert visible_and_hidden(out) == {"long.tif"}
    assert len(list(out.glob("long.tif/tiff/*"))) == LONG_SLICES


def table_of(out):
    with (out / "index.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_night_under_cron_with_a_corrupt_scan(inbox, out, add_scan):
    odd = '=1+1 <img src=x> "Zoë" #2'
    add_scan(f"{odd}.h5")
    add_scan("b/noisy.h5", limit_noise=1e-9)
    (inbox / "cut.h5").write_bytes((inbox / "b/noisy.h5").read_bytes()[:3000])
    before = contents(inbox)
    bare = {"env": {"HOME": "/nonexistent"}, "stdin": subprocess.DEVNULL, "cwd": "/"}

    done = ctfix("batch", inbox, "-o", out, *QUICK, "--jobs", "2", **bare)
    assert done.returncode == 1
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == [
        "error cut.h5",
        "fail b/noisy.h5",
    ]
    assert contents(inbox) == before
    assert visible_and_hidden(out) == {odd, "b"}
    assert [(row["verdict"], row["scan"]) for row in table_of(out)] == [
        ("error", "cut.h5"),
        ("fail", "b/noisy.h5"),
        ("pass", f"'{odd}.h5"),
    ]
    page = (out / "index.html").read_text("utf-8")
    assert "<img src=x>" not in page + (out / odd / "report.html").read_text("utf-8")
    assert "%20%232/report.html" in page
    assert "Axis column" in page

    (inbox / "cut.h5").unlink()
    (inbox / "b/noisy.h5").unlink()
    results = contents(out / odd)
    again = ctfix("batch", inbox, "-o", out, *QUICK, env={})
    assert (again.returncode, again.stdout, again.stderr) == (0, "", "")
    assert contents(out / odd) == results
    assert [row["verdict"] for row in table_of(out)] == ["fail", "pass"]
    assert "error cut.h5" in (out / "batch.log").read_text("utf-8")


def test_a_name_need_not_be_utf_8(arguments, inbox, out):
    name = os.fsdecode(b"Per\xfa.tif")
    small_stack(inbox / name)
    assert ctfix(*arguments, "--format", "dicom").returncode == 0
    assert visible_and_hidden(out) == {name}
    assert "Per%FA.tif/report.html" in (out / "index.html").read_text("utf-8")


def test_a_dry_run_and_a_passed_deadline_start_nothing(arguments, long_scan, out):
    assert "due     long.tif" in ctfix(*arguments, "--dry-run").stdout
    assert not out.exists()
    wait_for(lambda: time.localtime().tm_sec < 55)
    done = ctfix(*arguments, "--deadline", time.strftime("%H:%M"))
    assert (done.returncode, visible_and_hidden(out)) == (1, set())
    assert "deadline" in done.stderr


def test_kill_9_of_everything_and_an_overlapping_run(arguments, long_scan, out):
    batch = start(*arguments, "--threads", "1")
    child = child_caught_writing(batch.pid, out)
    assert child.nice() == min(psutil.Process().nice() + 10, 19)
    assert child.environ()["NUMBA_NUM_THREADS"] == "1"
    overlapping = ctfix(*arguments)
    assert (overlapping.returncode, overlapping.stderr) == (0, "")
    batch.kill()
    child.kill()
    batch.communicate()
    assert visible_and_hidden(out) == {".long.tif.ctfix-work"}
    assert_next_run_finishes(arguments, out)


def test_a_hung_reader_of_links_does_not_keep_the_lock(arguments, inbox, out, tmp_path):
    os.mkfifo(tmp_path / "never.h5")
    with h5py.File(inbox / "a.h5", "w") as file:
        file["exchange/data"] = h5py.ExternalLink(tmp_path / "never.h5", "data")
    batch = start(*arguments)
    wait_for(lambda: psutil.Process(batch.pid).children())
    psutil.Process(batch.pid).suspend()
    children = psutil.Process(batch.pid).children()
    wait_for(lambda: all(child.status() != psutil.STATUS_RUNNING for child in children))
    for child in children:
        child.suspend()
    batch.kill()
    batch.wait()
    (inbox / "a.h5").unlink()
    again = ctfix(*arguments)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    batch.communicate()
    assert (again.returncode, again.stdout) == (0, "")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_batch_ends_its_child_and_leaves_nothing(how, arguments, long_scan, out):
    batch = start(*arguments)
    child = child_caught_writing(batch.pid, out)
    batch.send_signal(how)
    batch.communicate()
    with suppress(psutil.NoSuchProcess):
        child.resume()
    wait_for(lambda: is_gone(child))
    assert batch.returncode != 0
    assert visible_and_hidden(out) == set()


def test_a_child_killed_for_memory_costs_only_its_scan(arguments, long_scan, inbox, out):
    os.utime(small_stack(inbox / "older.tif"), (0, 0))
    batch = start(*arguments)
    child_caught_writing(batch.pid, out).kill()
    assert "long.tif: was killed" in batch.communicate()[1]
    assert (batch.returncode, visible_and_hidden(out)) == (1, {"older.tif"})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_child_that_runs_out_of_memory_costs_only_its_scan(arguments, inbox, out):
    small_stack(inbox / "small.tif")
    tifffile.imwrite(inbox / "huge.tif", shape=(8, 8192, 8192), dtype="u1", photometric=1)
    os.utime(inbox / "small.tif", (0, 0))

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    lean = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer would count
    done = ctfix(*arguments, "--memory", "64GB", "--threads", "1", preexec_fn=limit, env=lean)
    assert "huge.tif: out of memory" in done.stderr
    assert (done.returncode, visible_and_hidden(out)) == (1, {"small.tif"})


def test_the_index_is_current_while_the_last_scan_runs(arguments, long_scan, inbox, out):
    os.utime(long_scan, (0, 0))
    small_stack(inbox / "newer.tif")
    batch = start(*arguments)
    wait_for(lambda: (out / "newer.tif").exists())
    child_caught_writing(batch.pid, out)
    wait_for(lambda: table_of(out)[-1]["verdict"] == "pass")
    rows = table_of(out)
    batch.terminate()
    batch.communicate()
    assert {row["scan"]: row["verdict"] for row in rows} == {
        "long.tif": "waiting",
        "newer.tif": "pass",
    }


def test_a_person_is_told_of_waiting_scans_and_cron_is_not(long_scan, inbox, out):
    assert ctfix("batch", inbox, "-o", out).stdout == ""
    screen, terminal = os.openpty()
    subprocess.run([*CTFIX, "batch", inbox, "-o", out], stdout=terminal, check=True)
    os.close(terminal)
    with os.fdopen(screen) as lines:
        assert "1 waiting to settle" in lines.readline()


def test_an_old_failure_does_not_bury_last_night(arguments, inbox, out):
    report = reconstruct(small_stack(inbox / "a.tif"), out / "recent", input_kind="stack")
    (out / "old").mkdir()
    old = report | {"verdict": "fail", "finished": "2020-01-01T00:00:00+00:00"}
    (out / "old/report.json").write_text(json.dumps(old))
    (inbox / "a.tif").unlink()
    assert ctfix(*arguments).returncode == 0
    page = (out / "index.html").read_text("utf-8")
    assert page.index("recent/report.html") < page.index("Earlier") < page.index("old/report.html")


def test_a_scan_over_the_time_limit_is_stopped(arguments, long_scan, out):
    done = ctfix(*arguments, "--time-limit", "0.1")
    assert (done.returncode, visible_and_hidden(out)) == (1, set())
    assert "time limit" in done.stderr


@pytest.mark.parametrize("accident", ["share vanishes", "scan grows"])
def test_an_input_that_changes_midway_gives_no_result(accident, arguments, long_scan, inbox, out):
    batch = start(*arguments)
    child = child_caught_writing(batch.pid, out)
    if accident == "share vanishes":
        shutil.rmtree(inbox)
    else:
        with long_scan.open("ab") as file:
            file.write(b"more")
    child.resume()
    errors = batch.communicate()[1]
    assert (batch.returncode, visible_and_hidden(out)) == (int(accident == "share vanishes"), set())
    assert "Traceback" not in errors


@pytest.fixture
def small_disk(out):
    out.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", out]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    yield
    subprocess.run(["umount", "--lazy", out], check=True)


def test_a_disk_that_fills_midway(small_disk, arguments, long_scan, out):
    batch = start(*arguments)
    child = child_caught_writing(batch.pid, out)
    with pytest.raises(OSError, match="No space"):
        (out / "filler").write_bytes(bytes(shutil.disk_usage(out).total))
    child.resume()
    assert "No space left" in batch.communicate()[1]
    assert (batch.returncode, visible_and_hidden(out)) == (1, {"filler"})
    (out / "filler").unlink()
    assert_next_run_finishes(arguments, out)


def test_writes_that_fail_from_the_start(arguments, long_scan, out):
    done = ctfix(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
    assert (done.returncode, visible_and_hidden(out)) == (1, set())
    assert len(done.stderr.splitlines()) == 2  # the scan and the index


def test_each_gpu_takes_a_scan(arguments, inbox):
    for name in "ab":
        small_stack(inbox / f"{name}.tif", LONG_SLICES)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "5,7"}
    batch = start(*arguments, "--engine", "auto", "--memory", "8GB", env=environment)

    def both_children():
        children = psutil.Process(batch.pid).children()
        children = [child for child in children if "run-job" in child.cmdline()]
        return len(children) == 2 and [(one.environ(), one.cmdline()[-1]) for one in children]

    children = wait_for(both_children)
    batch.terminate()
    batch.communicate()
    assert sorted(variables["CUDA_VISIBLE_DEVICES"] for variables, _ in children) == ["5", "7"]
    caps = [json.loads(request)["options"]["memory"] for _, request in children]
    assert 7500 < sum(int(cap.removesuffix("MB")) for cap in caps) < 8000


@pytest.fixture
def cluster(tmp_path):
    """A scheduler on the loopback interface, and two worker processes."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, **local) as scheduler:
        command = [
            *(sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address),
            *("--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"),
            *("--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path),
        ]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        yield scheduler.scheduler_address, workers
        for worker in workers:
            worker.kill()
            worker.wait()


def test_a_cluster_finishes_although_a_worker_is_killed(cluster, arguments, long_scan, inbox, out):
    address, workers = cluster
    os.utime(small_stack(inbox / "older.tif"), (0, 0))
    batch = start(*arguments, "--scheduler", address)
    wait_for(lambda: any(out.glob(".long.tif.ctfix-work/new/tiff")))
    for worker in workers:
        children = psutil.Process(worker.pid).children()
        with suppress(psutil.NoSuchProcess):
            if any("long.tif" in " ".join(child.cmdline()) for child in children):
                worker.kill()
    assert batch.communicate()[1] == ""
    assert sorted(worker.poll() or 0 for worker in workers) == [-signal.SIGKILL, 0]
    assert (batch.returncode, visible_and_hidden(out)) == (0, {"long.tif", "older.tif"})
    assert report_of(out / "long.tif")["verdict"] == "pass"
    assert len(read_tiffs(out / "long.tif/tiff")) == LONG_SLICES


@pytest.fixture
def roomy_worker(tmp_path):
    """The cluster of one worker that would run two tasks at once."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, local_directory=tmp_path, **local
    ) as running:
        yield running


def test_a_worker_gives_one_scan_all_its_cores(roomy_worker, monkeypatch):
    running, seen = [], []

    def watch(entry, limits):
        running.append(entry)
        time.sleep(0.2)
        seen.append((len(running), limits.threads))
        return running.pop()

    monkeypatch.setattr("ctfix.batch.cluster.run_in_child", watch)
    due = [Entry(name, "due") for name in "ab"]
    run_on_cluster(
        due, ResourceLimits(time_limit_s=60), roomy_worker.scheduler_address, lambda _: None
    )
    assert seen == [(1, thread_count())] * 2


def test_a_lost_scheduler_is_named(roomy_worker, arguments, long_scan, out):
    roomy_worker.scale(0)
    wait_for(lambda: not roomy_worker.scheduler.workers)
    batch = start(*arguments, "--scheduler", address := roomy_worker.scheduler_address)
    wait_for(lambda: roomy_worker.scheduler.tasks)
    roomy_worker.close()
    errors = batch.communicate()[1]
    assert errors == f"ctfix: the Dask scheduler at {address} was lost.\n"
    assert batch.returncode == 1
