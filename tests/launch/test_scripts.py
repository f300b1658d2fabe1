import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, needs

AWKWARD = ["--config=a b", "it's", '"$(touch hacked)"', "`touch hacked`;", "x\ny", "*", "", "\\&"]
SLICE = ["--name=slice", "--zone=here-a", "--project=p", "--poll=0"]
ROUTES = {
    "tpu-api": ["--type=v6e-16", "--spot"],
    "compute": ["--type=ct6e-standard-4t", "--hosts=2", "--topology=2x4", "--spot"],
}


def write_program(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(0o755)


@pytest.fixture
def launch(tmp_path):
    """With stand-ins first on the path, for every program that would reach beyond this folder."""
    gcloud = Path(__file__).with_name("gcloud.py").read_text()
    write_program("bin/gcloud", f"#!{sys.executable} -IS\n{gcloud}")
    for name in ("python3", "sudo", "sbatch", "scontrol"):
        write_program(f"bin/{name}", f'#!/bin/sh\necho "$@" >>"$CLOUD/{name}"\n')
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CLOUD": str(tmp_path)}

    def call(script, *arguments, **more):
        command = [ROOT / "launch" / script, *arguments]
        return subprocess.run(
            command, env=environment | more, capture_output=True, text=True, timeout=60, check=False
        )

    return call


def write_python(path, ending=""):
    write_program(
        path,
        f"#!{sys.executable} -IS\nimport json, os, sys\ncloud = os.environ['CLOUD']\n"
        f"with open(cloud + '/ran', 'a') as f: f.write(json.dumps(sys.argv[1:]) + '\\n')\n{ending}",
    )


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@needs("shellcheck", found=shutil.which("shellcheck"))
def test_the_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob("scripts/*.sh"), ROOT / ".ci/run"]
    done = subprocess.run(
        ["shellcheck", "-x", *scripts], cwd=ROOT, capture_output=True, check=False
    )
    assert (len(scripts), done.stdout.decode()) == (6, "")


@pytest.mark.parametrize("route", ROUTES)
def test_watch_finishes_a_run_on_every_host_across_a_preemption(launch, route):
    write_python(
        "python",
        "if not os.path.exists(cloud + '/once'):\n"
        "    import time\n"
        "    while len(open(cloud + '/ran').readlines()) < 2: time.sleep(0.01)\n"
        "    if os.getcwd().endswith('a/research'):\n"
        "        time.sleep(0.2)\n"
        "        open(cloud + '/once', 'w'); open(cloud + '/state', 'w').write('preempted')\n"
        "    sys.exit(143)",
    )
    arguments = ["--workdir=gs://bucket/run", *AWKWARD]
    done = launch("tpu.sh", "watch", *SLICE, f"--route={route}", *ROUTES[route], "--", *arguments)
    assert done.returncode == 0, done.stderr
    ran, places = lines_of("ran"), [f"--hosts={n}/2@slice-a:8476" for n in range(2)]
    assert all(words[:-1] == ["-m", "research.main", *arguments] for words in ran)
    assert {words[-1] for words in ran} == {*(places if route == "compute" else ["--hosts=auto"])}
    kind = "tpus" if route == "tpu-api" else "instance-groups"
    changes = [c[3] for c in lines_of("calls") if c[1] == kind and c[3] in ("create", "delete")]
    assert changes == ["create", "delete", "create"]
    assert Path("hosts/slice-b/research/research/main.py").exists()
    assert not list(Path().rglob("hacked"))


def test_a_slice_that_is_busy_with_another_command_is_left_alone(launch):
    write_python(
        "python", "import time\nwhile not os.path.exists(cloud + '/end'): time.sleep(0.01)"
    )
    assert launch("tpu.sh", "create", *SLICE, "--type=v4-8").returncode == 0
    assert launch("tpu.sh", "run", *SLICE, "--", "--config=vit").returncode == 0
    done = launch("tpu.sh", "watch", *SLICE, "--type=v4-8", "--", "--workdir=gs://b/r")
    Path("end").touch()
    assert (done.returncode, "busy with another" in done.stderr) == (1, True)
    assert not Path("hosts/slice-a/research.tgz").exists()


def test_watch_gives_up_on_a_run_that_fails_by_itself(launch):
    write_python("python", "sys.exit(1)")
    done = launch("tpu.sh", "watch", *SLICE, "--type=v4-8", "--", "--workdir=gs://b/r")
    assert (done.returncode, "failed three times" in done.stderr) == (1, True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("action", ["create", "setup", "run", "logs", "stop", "watch", "delete"])
def test_a_dry_run_prints_gcloud_commands_and_calls_none(launch, route, action):
    options = [*SLICE, f"--route={route}", *ROUTES[route], "--dry_run"]
    done = launch("tpu.sh", action, *options, "--", "--workdir=gs://b/r")
    assert done.returncode == 0, done.stderr
    assert {"gcloud", "compute", "--zone=here-a", "--project=p"} <= {*shlex.split(done.stdout)}
    assert not Path("calls").exists()


def test_slurm_gets_a_task_for_each_gpu_and_the_arguments_as_they_were(launch):
    done = launch("slurm.sh", "--gpus=4", "--nodes=2", "--dry_run", "--", *AWKWARD)
    words = shlex.split(done.stdout)
    assert words[-len(AWKWARD) :] == AWKWARD
    assert {"--gres=gpu:4", "--ntasks-per-node=4", "--signal=TERM@120", "--requeue"} <= {*words}
    assert [word for word in words if word.startswith("--nodes")][-1] == "--nodes=2"
    assert not Path("sbatch").exists()


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (1, False), (143, True)])
def test_an_element_of_an_array_takes_its_shard_and_requeues_if_stopped(launch, status, requeued):
    write_program("bin/srun", '#!/bin/sh\nexec "$@"\n')
    write_python("bin/python", f"sys.exit({status})")
    words = shlex.split(launch("slurm.sh", "--shards=3", "--dry_run", "--", *AWKWARD).stdout)
    job = words[words.index("--in-job=3") :]
    done = launch(
        "slurm.sh", *job, SLURM_ARRAY_TASK_ID="2", SLURM_JOB_ID="7", SLURM_ARRAY_JOB_ID="7"
    )
    assert "--array=1-3" in words
    assert lines_of("ran") == [["-m", "research.main", *AWKWARD, "--shard=2/3"]]
    assert (done.returncode, Path("scontrol").exists()) == (status, requeued)
    assert not requeued or Path("scontrol").read_text() == "requeue 7_2\n"


def test_local_processes_get_their_places_and_a_failure_is_the_status(launch):
    write_python("bin/python", "sys.exit(5 * ('=1/' in sys.argv[-1]))")
    assert launch("local.sh", "--processes=3", "--port=9", "--", *AWKWARD).returncode == 5
    expected = [["-m", "research.main", *AWKWARD, f"--hosts={n}/3@127.0.0.1:9"] for n in range(3)]
    assert sorted(lines_of("ran")) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tpu.sh", "watch", *SLICE, "--type=v4-8", "--", "--config=vit"], "--workdir=gs://"),
        (["tpu.sh", "create", "--name=a;b", "--zone=z"], "--name of a-z"),
        (["slurm.sh", "--", "--config=vit", "--fresh"], "a restart would begin again"),
        (["slurm.sh", "--config=vit"], "come after --"),
        (["local.sh", "--processes=two", "--", "x"], "whole number"),
    ],
)
def test_a_mistake_is_named(launch, words, message):
    done = launch(*words)
    assert (done.returncode, message in done.stderr) == (1, True)
