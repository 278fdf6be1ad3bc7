import json
import subprocess

from tests.scenario.project import CLOSED, program, write
from tests.support import TOOLVET, toolvet, wait_until
from tests.support.cluster import dask_cluster

AGENT = "time.sleep(0.2)\nSession().call('update', id=42, status='closed')"
RUN = ["run", "--seed", "5", "--trials", "16", "--json"]


def project(folder):
    (folder / "state").mkdir(parents=True)
    (folder / "state/sent.txt").write_text("tea")
    looks = [CLOSED, {"id": "sent", "file": "sent.txt", "contains": "tea"}]
    write(
        folder,
        program(folder, AGENT),
        workspace="state",
        final_state=looks,
        faults=[{"kind": "tool_error", "probability": 0.5}],
    )
    return toolvet(*RUN, cwd=folder).json


def outcomes(report):
    return [(trial["id"], trial["succeeded"]) for trial in report["trials"]]


def trials_done(folder):
    journals = sorted(folder.glob(".toolvet/runs/*/trials.jsonl"))
    return len(journals[1].read_bytes().splitlines()) if journals[1:] else 0


def test_two_workers_give_the_local_counts_although_one_is_killed(tmp_path):
    local = project(folder := tmp_path / "project")
    assert 0 < local["scenarios"][0]["counts"]["succeeded"] < 16
    with (
        dask_cluster(tmp_path) as (address, workers),
        subprocess.Popen([*TOOLVET, *RUN, "--cluster", address, "--jobs", "4"], cwd=folder, stdout=-1) as run,
    ):
        wait_until(lambda: trials_done(folder) >= 4 or run.poll() is not None)
        workers[0].kill()
        remote = json.loads(run.communicate()[0])
    assert outcomes(remote) == outcomes(local) and trials_done(folder) == 16
    assert toolvet("trace", "verify", f"{remote['run']['folder']}/{remote['trials'][-1]['trace']}").code == 0


def test_a_run_that_was_killed_goes_on_and_counts_no_trial_twice(tmp_path):
    whole = project(tmp_path)
    with subprocess.Popen([*TOOLVET, *RUN], cwd=tmp_path) as run:
        wait_until(lambda: trials_done(tmp_path) >= 3)
        run.kill()
    assert trials_done(tmp_path) < 16
    assert outcomes(toolvet("run", "--resume", "latest", "--json", cwd=tmp_path).json) == outcomes(whole)
