"""A study's folder under real processes that are killed, interrupted and run side by side."""

import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import dubio
from dubio.study import run
from dubio.study.config import Study
from dubio.study.folder import Folder
from dubio.study.plan import Plan

SETTINGS = {
    "errors": [1.0, 2.0, 3.0],
    "epsilon": [0.2, 0.5],
    "methods": ["wilks"],
    "tail": [9.0],  # its sums are not whole numbers, so their order matters
    "toys": 1_010_000,
    "shard_toys": 20_000,
    "widths": 0,
}
FORMAT_1 = {"epsilon": 0.5, "toys": 200, "shard_toys": 100}
SHARDS = 102
SMALL = SETTINGS | {"toys": 50_000}
ONE_CORE = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    config = tmp_path_factory.mktemp("study") / "study.toml"
    config.write_text("".join(f"{key} = {json.dumps(x)}\n" for key, x in SETTINGS.items()))
    with contextlib.ExitStack() as started:

        def command(*arguments, prelude=""):
            program = [sys.executable, "-c", prelude + "from dubio.cli.main import main; main()"]
            arguments = ["study", config, "--json", *map(str, arguments)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = started.enter_context(subprocess.Popen(program + arguments, **pipes))
            started.callback(process.kill)
            return process

        yield command


def report_of(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return json.loads(output)


def shards(folder):
    return {file.name: file.read_bytes() for file in folder.glob("shard-*")}


def wait_for_shards(process, folder, count):
    while len(list(folder.glob("shard-*"))) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def undisturbed(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    prelude = ONE_CORE if hasattr(os, "sched_setaffinity") else ""
    return report_of(start("--out", folder, prelude=prelude)), folder


def test_killed_interrupted_and_damaged_runs_end_with_the_same_shards(start, undisturbed, tmp_path):
    for stop, count in ((signal.SIGKILL, 10), (signal.SIGINT, 30)):
        # A shell may have started the tests with interrupts ignored.
        prelude = "import signal; signal.signal(2, signal.default_int_handler); "
        process = start("--out", tmp_path, prelude=prelude)
        wait_for_shards(process, tmp_path, count)
        process.send_signal(stop)
        errors = process.communicate()[1]
        partial = dubio.open_study(tmp_path)
        assert count <= partial.finished_shards < SHARDS
        assert not partial.damaged
    assert (process.returncode, errors.count("\n"), "interrupted" in errors) == (130, 1, True)

    cut, flipped, copied, kept = sorted(tmp_path.glob("shard-*"))[:4]
    cut.write_bytes(cut.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[50] ^= 1
    flipped.write_bytes(content)
    shutil.copy(kept, copied)
    assert dubio.open_study(tmp_path).damaged == [cut.name, flipped.name, copied.name]
    before = kept.stat().st_ino
    assert report_of(start("--out", tmp_path)) == undisturbed[0]
    assert shards(tmp_path) == shards(undisturbed[1])
    assert kept.stat().st_ino == before


def test_a_local_cluster_stays_on_loopback_and_survives_a_killed_worker(
    start, undisturbed, tmp_path
):
    process = start("--out", tmp_path, "--workers", 2)
    wait_for_shards(process, tmp_path, 10)
    parent = psutil.Process(process.pid)
    hosts = {
        each: {x.laddr.ip for x in each.net_connections() if x.status == psutil.CONN_LISTEN}
        for each in (parent, *parent.children())
    }
    workers = [each for each in parent.children() if hosts[each]]
    workers[0].kill()
    assert (len(workers), set().union(*hosts.values())) == (2, {"127.0.0.1"})
    assert len(shards(tmp_path)) < SHARDS
    assert report_of(process) == undisturbed[0]
    assert shards(tmp_path) == shards(undisturbed[1])


@pytest.mark.slow
def test_a_job_array_and_a_run_beside_it_count_no_toy_twice(start, undisturbed, tmp_path):
    jobs = [start("--out", tmp_path, "--shard", job) for job in ("1/3", "3/3")]
    whole = start("--out", tmp_path)
    assert [report_of(job)["shards"]["finished"] for job in jobs] == [34, 34]
    assert report_of(whole) == undisturbed[0]
    assert shards(tmp_path) == shards(undisturbed[1])


@pytest.mark.slow
def test_a_scheduler_at_an_address_gives_the_same_results_without_a_folder(start, undisturbed):
    script = """if __name__ == "__main__":
        from dubio.study.cluster import local_cluster
        with local_cluster(1, 2) as cluster:
            print(cluster.scheduler_address, flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as cluster:
        try:
            report = report_of(start("--scheduler", cluster.stdout.readline().strip()))
        finally:
            cluster.communicate("\n")
    assert report == undisturbed[0]


def test_pandas_and_the_summary_command_read_the_folder(undisturbed, tmp_path):
    report, folder = undisturbed
    totals = pd.read_parquet(folder).groupby(["method", "point"]).sum()
    wilks, tail = totals.loc["wilks"], totals.loc["tail"]
    assert list(wilks.accepted / wilks.toys) == [row["coverage"] for row in report["results"]]
    assert list(tail.weight / tail.toys) == pytest.approx([x["p_value"] for x in report["tails"]])
    command = [sys.executable, "-m", "dubio", "summary", folder, "--json"]
    assert json.loads(subprocess.check_output([*command, "--plot", tmp_path / "a.png"])) == report
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_more_toys_extend_a_folder_and_fewer_leave_it_alone(tmp_path):
    small = run.run_study(Study(**SMALL), tmp_path).report()
    larger = Study(**SMALL | {"toys": 90_000})
    extended, files = run.run_study(larger, tmp_path).report(), shards(tmp_path)
    assert extended == run.run_study(larger).report()
    assert run.run_study(Study(**SMALL), tmp_path).report() == small
    assert (shards(tmp_path), dubio.open_study(tmp_path).report()) == (files, extended)


def test_a_folder_refuses_another_study_even_without_its_manifest(tmp_path):
    report, manifest = run.run_study(Study(**SMALL), tmp_path).report(), tmp_path / "_manifest.json"
    files, text, other = shards(tmp_path), manifest.read_text(), Study(**SMALL, seed=5)
    with pytest.raises(dubio.InputError, match='"seed" is 0 there and 5 here'):
        run.run_study(other, tmp_path)
    for edited, message in (
        (text[:99], "damaged or edited"),
        (text.replace("0.6827", "0.9"), "damaged or edited"),
        (text.replace('"format": 1', '"format": 2'), "its format is 2"),
    ):
        manifest.write_text(edited)
        with pytest.raises(dubio.InputError, match=message):
            dubio.open_study(tmp_path)
    manifest.unlink()
    with pytest.raises(dubio.InputError, match="belongs to another study"):
        run.run_study(other, tmp_path)
    assert run.run_study(Study(**SMALL), tmp_path).report() == report
    assert shards(tmp_path) == files


def test_a_summary_states_the_toys_that_it_holds_and_names_stray_files(tmp_path):
    report = run.run_study(Study(**SMALL), tmp_path).report()
    Folder.prepare(tmp_path, Plan.of(Study(**SMALL | {"toys": 10**9})), is_size_free=False)
    assert not dubio.open_study(tmp_path).is_finished
    run.run_study(Study(**SMALL), tmp_path)
    assert dubio.open_study(tmp_path).report() == report
    (tmp_path / "_manifest.json").unlink()
    run.run_study(Study(**SMALL | {"toys": 20_000}), tmp_path)
    assert dubio.open_study(tmp_path).report() == report
    shutil.copy(tmp_path / "shard-00000001.parquet", tmp_path / "shard-00000001 (1).parquet")
    for found in (run.run_study(Study(**SMALL), tmp_path), dubio.open_study(tmp_path)):
        assert (found.results, found.strays) == (report["results"], ["shard-00000001 (1).parquet"])


def test_a_folder_holds_its_data_and_notices_a_changed_file(tmp_path):
    data, folder = tmp_path / "data.csv", tmp_path / "out"
    settings = {"data": str(data), "methods": "weighted_mean", "toys": 100}
    data.write_text("value,error\n1e-30,1e-30\n2e-30,2e-30\n3e-30,3e-30\n")
    run.run_study(Study(**settings), folder)
    data.write_text("value,error\n1e-30,1e-30\n2e-30,2e-30\n3e-30,4e-30\n")
    with pytest.raises(dubio.InputError, match="the data differ"):
        run.run_study(Study(**settings), folder)
    truth = dubio.independent(np.zeros(3), [1e-30, 2e-30, 3e-30], dubio.ErrorOnError(1, 1))
    expected = dubio.simulate(0, truth, 0.0, 1, first=7).values[0]
    assert dubio.open_study(folder).replay(7).model.values == pytest.approx(expected, abs=1e-44)


def test_a_full_disk_loses_no_finished_shard(tmp_path, monkeypatch):
    def fsync(descriptor):
        if len(shards(tmp_path)) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        with pytest.raises(dubio.InputError, match=r"No space left.*resumes"):
            run.run_study(Study(**SMALL), tmp_path)
    assert (dubio.open_study(tmp_path).finished_shards, len(os.listdir(tmp_path))) == (3, 4)
    assert (
        run.run_study(Study(**SMALL), tmp_path).report() == run.run_study(Study(**SMALL)).report()
    )


def test_a_row_for_each_toy_matches_the_totals_the_verbs_and_its_replay(tmp_path):
    study = run.run_study(Study(**SMALL, per_toy=True), tmp_path)
    assert study.results == run.run_study(Study(**SMALL)).results
    toys = pd.read_parquet(tmp_path).query("epsilon == 0.5")
    truth = dubio.independent(np.zeros(3), SETTINGS["errors"], dubio.ErrorOnError(1, 1))
    assert toys.toy.tolist() == list(range(50_000))
    assert np.allclose(toys.q, dubio.toy_likelihood_ratios(0, truth, 0.0, 50_000), atol=1e-12)
    assert toys["wilks_covered_0.6827"].mean() == study.results[1]["coverage"]
    assert (toys.tail_weight * (toys.tail_q >= 9)).mean() == pytest.approx(
        study.tails[1]["p_value"]
    )
    replay = dubio.open_study(tmp_path).replay(41_234, point=1)
    assert replay.row == pytest.approx(toys.iloc[41_234].to_dict(), rel=1e-12)
    assert dubio.likelihood_ratio(replay.tail_model, 0.0) == pytest.approx(replay.row["tail_q"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard", "0/2"], "needs --out"),
        (["--shard", "3/2", "--out", "unused"], "give I/N"),
        (["--shard", "0/2", "--workers", "2"], "only one of"),
        (["--plot", "a.txt"], "ends in .png"),
        (["--scheduler", "inproc://nothing"], "tcp:// or tls://"),
    ],
)
def test_bad_options_get_one_line(start, arguments, message):
    output, errors = start(*arguments).communicate()
    assert (output, errors.count("\n"), message in errors) == ("", 1, True)


def test_a_folder_of_format_1_opens_and_extends(tmp_path):
    """The stored folder must never be remade: it stands for those that users have."""
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "copy")
    found, table = dubio.open_study(folder), pd.read_parquet(folder)
    assert (found.is_finished, found.damaged, found.results[0]["toys"]) == (True, [], 200)
    assert found.results[0]["coverage"] == table[table.method == "wilks"].accepted.sum() / 200
    assert found.replay(199).model.size == 3
    files, longer = shards(folder), Study(**SETTINGS | FORMAT_1 | {"toys": 300})
    assert run.run_study(longer, folder).results[0]["toys"] == 300
    assert files.items() < shards(folder).items()
