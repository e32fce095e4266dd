"""`record` under Open MPI and a one-node Slurm, both on loopback."""
import os
import re
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from harness.formats import report, table

HOST = socket.gethostname()
MPIRUN = ("mpirun", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include",
          "lo", "--mca", "pml", "ob1")


def record(box, pattern="prof/%h-%r.pb.gz"):
    return box.unspool, "record", "-o", pattern, "--"


def profiles(box):
    return sorted(str(path.relative_to(box.path / "prof"))
                  for path in (box.path / "prof").rglob("*") if path.is_file())


def check_imbalance(box):
    """Rank 0 solves for 200 ms and rank 1 for 600 ms."""
    assert profiles(box) == [f"{HOST}-0.pb.gz", f"{HOST}-1.pb.gz"]
    text = report(box, "prof", "--group-by", "rank", "--ignore", "^P?MPI_").stdout
    print(text)
    assert re.search(r"^uneven: solve has .* in rank=1, ", text, re.M)
    groups = table(box, "prof", "--focus", "^solve$", "--group-by", "host,job,rank")["groups"]
    job = groups[0]["labels"]["job"]
    assert [group["labels"] for group in groups] == [
        {"host": HOST, "job": job, "rank": rank} for rank in "01"]
    assert [group["percent"] for group in groups] == pytest.approx([25, 75], abs=10)
    return job


def test_open_mpi(box):
    box.need("mpirun", "mpicc")
    job = box.cc("formats/workloads/phases.c", "-DUSE_MPI", compiler="mpicc")
    box.run(*MPIRUN, "-np", 2, *record(box), job, 0, 200, 0)
    check_imbalance(box)


def test_ranks_share_a_node_and_its_locked_memory(box):
    """All eight record at once, since they meet in MPI_Init."""
    box.need("mpirun", "mpicc")
    job = box.cc("formats/workloads/phases.c", "-DUSE_MPI", compiler="mpicc")
    box.run("prlimit", "--memlock=65536", *MPIRUN, "-np", 8, *record(box), job, 100, 0, 0)
    groups = table(box, "prof", "--focus", "^parse$", "--group-by", "rank")["groups"]
    print([group["samples"] for group in groups])
    assert [group["labels"]["rank"] for group in groups] == list("01234567")


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                     for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@pytest.fixture(scope="module")
def slurm(module_box):
    """Starts the daemons, and returns the environment that leads to them."""
    box = module_box
    box.need("srun", "/usr/sbin/slurmd", "/usr/sbin/slurmctld", "/usr/sbin/munged")
    if os.geteuid() != 0:
        pytest.skip("slurmd needs root")
    home, node = box.path / "slurm", HOST.split(".")[0]
    for folder in ("state", "spool"):
        (home / folder).mkdir(parents=True)
    controller_port, node_port = free_ports(2)
    (home / "slurm.conf").write_text(f"""\
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={node} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
""")
    env = {"SLURM_CONF": str(home / "slurm.conf")}
    with (home / "log").open("w") as log, ExitStack() as daemons:
        def start(*command):
            child = box.start(*command, env=env, privileged=True, stdout=log,
                              stderr=subprocess.STDOUT)
            daemons.callback(child.wait)
            daemons.callback(child.terminate)

        box.run("mungekey", "-c", "-k", home / "key", privileged=True)
        start("munged", "-F", "-f", f"--key-file={home}/key", f"--socket={home}/munge.sock",
              f"--pid-file={home}/munged.pid", f"--seed-file={home}/seed")
        wait_until((home / "munge.sock").exists, "munged")
        start("slurmctld", "-D")
        wait_until(lambda: box.run("scontrol", "ping", env=env, status=None).returncode == 0,
                   "slurmctld")
        start("slurmd", "-D")
        wait_until(lambda: box.run("sinfo", "-ho%t", env=env, status=None).stdout == "idle\n",
                   "slurmd")
        yield env


def test_srun(box, slurm):
    job = box.cc("formats/workloads/phases.c")
    done = box.run("srun", "-n2", *record(box), "sh", "-c",
                   f"echo job $SLURM_JOB_ID; {job} 0 $((200 + 400 * SLURM_PROCID)) 0", env=slurm)
    assert f"job {check_imbalance(box)}\n" in done.stdout


def submit(box, slurm, script, *flags):
    done = box.run("sbatch", "--parsable", *flags, input=f"#!/bin/sh\n{script}\n", env=slurm)
    return done.stdout.strip()


def wait_for_jobs(box, slurm):
    wait_until(lambda: not box.run("squeue", "-h", env=slurm).stdout, "the jobs to end")


def test_mpirun_inside_a_batch_job(box, slurm):
    """Both ranks inherit SLURM_PROCID=0 from the script."""
    job = box.cc("formats/workloads/phases.c", "-DUSE_MPI", compiler="mpicc")
    number = submit(box, slurm, " ".join([*MPIRUN, *record(box), f"{job} 0 200 0"]), "-n2")
    wait_for_jobs(box, slurm)
    assert check_imbalance(box) == number


def test_array_tasks_stay_apart_and_an_array_reduces_them(box, slurm):
    job = box.cc("formats/workloads/phases.c")
    number = submit(box, slurm, " ".join([*record(box), f"{job} 100 0 0"]), "--array=0-2")
    wait_for_jobs(box, slurm)
    assert profiles(box) == [f"{HOST}-{task}.0.pb.gz" for task in range(3)]
    groups = table(box, "prof", "--group-by", "job,task,rank")["groups"]
    assert [group["labels"] for group in groups] == [
        {"job": number, "task": task, "rank": "0"} for task in "012"]

    # The recipe in docs/clusters.md.
    box.run("sh", "-c",
            "mkdir parts; find prof -name '*.pb.gz' >list; split -d -a1 -n r/2 list list.")
    submit(box, slurm, f"{box.unspool} report $(cat list.$SLURM_ARRAY_TASK_ID) "
           "-o parts/$SLURM_ARRAY_TASK_ID.pb.gz", "--array=0-1")
    wait_for_jobs(box, slurm)
    report(box, "parts", "-o", "all.pb.gz")
    assert table(box, "all.pb.gz", "--group-by", "job,task,rank")["groups"] == groups


def test_a_cancelled_job_leaves_its_profile(box, slurm):
    job = box.cc("formats/workloads/phases.c")
    step = box.start("srun", "-n1", "-Jendless", *record(box), job, 200, 1e6, 0, env=slurm)
    assert step.stdout.readline() == "parsed\n"
    box.run("scancel", "-nendless", env=slurm)
    print(step.communicate()[1])
    wait_for_jobs(box, slurm)
    assert table(box, "prof", "--focus", "^parse$")["samples"] > 100


@pytest.mark.parametrize("variables, pattern, name, labels", [
    ({}, "%j/%a-%r-100%%", "0/0-0-100%", {}),
    ({"PMI_RANK": "3", "PBS_JOBID": "7.head"}, "%j/%r", "7.head/3", {"rank": "3", "job": "7.head"}),
    ({"SLURM_PROCID": "1", "SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "8",
      "SLURM_ARRAY_TASK_ID": "2"}, "%j-%a-%r", "8-2-1", {"rank": "1", "job": "8", "task": "2"}),
    ({"PMIX_RANK": "../../x"}, "%r", "_._.._x", {"rank": "_._.._x"}),
])
def test_placeholders_and_labels(box, variables, pattern, name, labels):
    job = box.cc("formats/workloads/phases.c")
    box.run(*record(box, f"prof/{pattern}.pb.gz"), job, 50, 0, 0, env=variables)
    assert profiles(box) == [f"{name}.pb.gz"]
    assert [group["labels"] for group in table(box, "prof", "--group-by", "job,task,rank")["groups"]
            ] == [labels]


def test_pid_and_time_in_a_name(box):
    box.run(*record(box, "prof/%p-%t.pb.gz"), "true")
    assert re.fullmatch(r"\d+-\d{8}T\d{6}Z\.pb\.gz", *profiles(box))


def test_an_unknown_placeholder_stops_the_command(box):
    done = box.run(*record(box, "prof/%x.pb.gz"), "echo", "ran", status=2)
    assert "unknown placeholder '%x'" in done.stderr and done.stdout == ""


def test_ranks_that_share_a_name_are_warned(box):
    rank = {"PMIX_RANK": "3"}
    assert "put %r in the name" in box.run(*record(box, "%h.pb.gz"), "true", env=rank).stderr
    for pattern in ("%r.pb.gz", "rank-3.pb.gz"):
        assert "%r" not in box.run(*record(box, pattern), "true", env=rank).stderr
