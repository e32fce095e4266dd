"""Hosts that refuse things: each fallback must still give exact mixed stacks."""
import pytest

from harness import PYTHON, chains, live

# The allowance of locked memory is per user, and other recordings may have nobody's.
LONER = 65533
CONTAINER = "bpf,io_uring_setup,perf_event_open"


@pytest.mark.parametrize("action, calls, notice", [
    ("kill", "bpf", None),
    ("refuse", "bpf,io_uring_setup", "waiting with poll"),
    ("refuse", CONTAINER, "sampling with ptrace"),
    ("refuse", "bpf,ptrace,process_vm_readv", None),
    ("kill", CONTAINER + ",process_vm_readv,sched_setattr,pidfd_open,get_robust_list",
     "sampling with ptrace"),
])
def test_under_a_seccomp_filter(box, deny, action, calls, notice):
    recording = chains.record(box, seconds=2, via=(deny, action, calls))
    chains.check(recording)
    notices = [line for line in recording.stderr.splitlines() if line.startswith("unspool: ")][:-1]
    assert sum(notice in line for line in notices) == 1 if notice else not notices


@pytest.mark.parametrize("offset", [100000, -1])
def test_in_a_time_namespace(box, offset):
    via = ("unshare", "--map-current-user", "--time", f"--monotonic={offset}", "--fork")
    stacks = chains.record(box, seconds=0.5, via=via).stacks
    stacks.require(lambda stack: stack.verified and stack.has("main"), 0.6)


def test_with_a_stack_limit_as_large_as_the_limit_of_memory(box, busy):
    """As Grid Engine sets them."""
    limits = ("prlimit", f"--stack={2 << 30}", f"--as={2 << 30}")
    assert box.record(busy, "burn", 0.1, via=limits).stacks.under("main", "work")


@pytest.mark.parametrize("via, message", [
    (("unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-"),
     "/proc is not mounted"),
    (("unshare", "-Urpf"), "/proc belongs to another pid namespace"),
], ids=["none", "foreign"])
def test_without_a_proc_of_its_own(box, via, message):
    for arguments in (("record", "--", "touch", "ran"), ("dump", "-p", 1), ("doctor",)):
        assert message in box.run(*via, box.unspool, *arguments, status=1).stderr
    assert not (box.path / "ran").exists()


def test_with_no_locked_memory_of_its_own(box):
    recording = chains.record(box, seconds=2, via=("prlimit", "--memlock=0"), user=LONER)
    chains.check(recording)
    assert "locked memory is short" in recording.stderr


def test_when_others_have_taken_all_locked_memory(box, busy):
    inner = ("prlimit", "--memlock=0", box.unspool, "record", "-o", "inner.folded", "--")
    recording = box.record(*inner, busy, "burn", 0.3, flags=["-F", 4999])
    assert "no locked memory is left" in recording.stderr
    assert live.read_back(box, "inner.folded").under("main", "work")


@pytest.mark.guest
@pytest.mark.guest_long
@pytest.mark.parametrize("features", ["multishot_poll,build_id,pidfd,openat2",
                                      "io_uring,process_vm_readv", "perf_event_open,schedstat"])
def test_without_features_of_new_kernels(box, features):
    # On arm64 the stack does not show whether a stop is safe, and the chains end in native code.
    needs_flag = box.arch != "x86_64" and "perf_event_open" in features
    recording = chains.record(box, seconds=1.5, flags=["--hold=ptrace"] * needs_flag,
                              env={"UNSPOOL_DISABLE": features})
    chains.check(recording, box.verified_floor)
    assert ("waiting with poll" in recording.stderr) == ("perf_event_open" not in features)


def test_without_the_slice_hint_no_wrong_stack_is_verified(box):
    recording = chains.record(box, seconds=2, nap=True, flags=["--hold=preempt"],
                              env={"UNSPOOL_DISABLE": "slice_hint"})
    exact = recording.stacks.where(lambda stack: stack.verified)
    exact.require(chains.PYTHON_CHAINS.possible, 0.99, samples=100)
    if exact.samples < 0.9 * recording.stacks.samples:
        assert "try --hold=ptrace" in recording.stderr


def test_target_that_hides_its_memory_is_not_blamed_on_the_hold(box):
    script = "import ctypes; ctypes.CDLL(None).prctl(4, 0); sum(range(50_000_000))"  # Not dumpable.
    recording = box.record(PYTHON, "-c", script)
    recording.stacks.require(lambda stack: stack.whole and not stack.verified, 0.5)
    assert "cannot read the memory of python3" in recording.stderr
    assert "--hold=ptrace" not in recording.stderr


def test_on_cpus_where_no_reader_may_run(box, deny):
    outside = (deny, "refuse", "sched_setaffinity")
    recording = chains.record(box, seconds=0.4, via=outside, flags=["--hold=preempt"])
    assert "outside unspool's own cpuset" in recording.stderr
    recording.stacks.under("leaf_a").require(lambda stack: not stack.verified, 1, samples=20)
    chains.check(chains.record(box, seconds=2, via=outside, flags=["--hold=ptrace"]), verified=0.97)


def test_with_too_few_descriptors_for_all_threads(box, busy):
    target = box.start(busy, "idle", 60, 200)
    target.stdout.readline()
    recording = box.attach(target.pid, 0.3, flags=["--wall"], via=("prlimit", "--nofile=200"))
    assert "descriptors for each thread" in recording.stderr
    recording.stacks.require(lambda stack: stack.has("wait_plainly"), 0.95)


def test_with_no_way_to_sample_nothing_runs(box, deny):
    done = box.run(deny, "refuse", "perf_event_open,ptrace", box.unspool, "record", "--",
                   "echo", "ran", status=1)
    assert "nor can ptrace stand in" in done.stderr and not done.stdout


def doctor(box, *arguments, via=(), status=0):
    """Maps each facility to the rest of what is said of it."""
    text = box.run(*via, box.unspool, "doctor", *arguments, status=status).stdout
    rows = text.replace("\n ", " ").splitlines()
    return {row[:21].strip(): " ".join(row[21:].split()) for row in rows}


@pytest.mark.sanitize
def test_doctor_on_this_host(box):
    findings = doctor(box)
    assert findings["perf events"].startswith("yes")
    assert "kernel.perf_event_paranoid=0" in findings["-a and --cgroup"]


@pytest.mark.parametrize("action", ["refuse", "kill"])
def test_doctor_names_a_seccomp_filter(box, deny, action):
    findings = doctor(box, via=(deny, action, CONTAINER + ",ptrace"), status=1)
    for facility in ("perf events", "io_uring", "ptrace"):
        assert findings[facility].startswith("no a seccomp filter denies")
        assert "in a container: " in findings[facility]


def test_doctor_names_locked_memory(box):
    assert "RLIMIT_MEMLOCK is 0" in doctor(box, via=("prlimit", "--memlock=0"))["locked memory"]


def test_doctor_names_a_target_that_is_not_dumpable(box):
    hide = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(); input()"
    target = box.start(PYTHON, "-uc", hide)
    target.stdout.readline()
    assert "is not dumpable" in doctor(box, "-p", target.pid, status=1)["target's memory"]
    assert "belongs to user 0" in doctor(box, "-p", 1, status=1)["target's memory"]
