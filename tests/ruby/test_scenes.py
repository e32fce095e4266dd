"""One recording for each interpreter, of scenes whose stacks are known."""
import re

import pytest

from harness.ruby import interpreters, ruby_frames

# Scenes that are short under a millisecond's period still get some dozens of samples.
SECONDS = 0.08
FEW = 15
# Leaves room for a sample whose thread ran on unnoticed.
NEARLY_ALL = 0.9
CART = "Shop::Cart"
NAMES = {
    "methods and blocks": (
        f"{CART}.build", f"{CART}#total", "Array#each", f"block in {CART}#total",
        "Shop::Taxed#tax", f"block (2 levels) in {CART}#total", "Array#each",
        f"block (3 levels) in {CART}#total"),
    "after a match": (f"{CART}#match",),
    "not ASCII": (f"{CART}#größe",),
    "alias": (f"{CART}#original",),
    "method_missing": (f"{CART}#method_missing",),
    "eval": (f"{CART}#evaluate", "Kernel#eval", f"{CART}#evaluate"),
    "instance_exec": (f"{CART}#configure", "BasicObject#instance_exec",
                      f"block in {CART}#configure"),
    "define_method": (f"block in {CART}.define",),
    "class named late": ("Shop::Late#named_late",),
    "anonymous class": ("nameless",),
    "long method": ("Shop.long",),
    "nested C methods": ("Object#sorted", "Enumerable#sort_by", "Range#each",
                         "block in Object#sorted"),
    "1000 deep": ("block (2 levels) in <main>", *["Object#deep"] * 1001),
    "thread": ("Object#in_thread",),
    "fiber": ("Object#in_fiber",),
    "fork": ("Object#in_fork",),
    "ractor": ("Object#in_ractor",),
}


@pytest.fixture(scope="module", params=interpreters(pytest.mark.sanitize), ids=str)
def ruby(request):
    return request.param


@pytest.fixture(scope="module")
def recording(module_box, ruby):
    return ruby.record(module_box, "scenes.rb", SECONDS, flags=("-o", "scenes.pb.gz"))


@pytest.fixture(scope="module")
def exact(recording):
    return recording.stacks.where(lambda stack: stack.verified)


def ruby_names(stack):
    return tuple(frame.name for frame in ruby_frames(stack))


def burning(stacks):
    return stacks.where(lambda stack: stack.names[-1] == "burn")


@pytest.mark.parametrize("scene", [
    pytest.param(scene, marks=[pytest.mark.long_hold] * (len(names) > 100))
    for scene, names in NAMES.items()])
def test_names(exact, scene):
    tail = (*NAMES[scene], "Object#work", "Native.burn")
    burning(exact).under(tail[-3]).require(
        lambda stack: stack.whole and ruby_names(stack)[-len(tail):] == tail, NEARLY_ALL, FEW)


def bare(name):
    """Before 3.4, Ruby's own labels have no class."""
    return re.sub(r"[A-Z][\w:]*[#.]", "", name)


def test_stacks_are_those_that_ruby_reports(recording, exact):
    reported = {}
    for line in recording.stdout.splitlines():
        labels, lines = zip(*(place.rsplit("@", 1) for place in line[len("stack "):].split(";")))
        reported.setdefault(tuple(map(bare, labels)), []).append(list(map(int, lines)))

    def is_reported(stack):
        frames = ruby_frames(stack)[:-2]
        # Ruby gives a built-in method the line of its caller.
        return any(all(frame.line == line for frame, line in zip(frames, lines)
                       if frame.file.endswith(".rb"))
                   for lines in reported.get(tuple(bare(frame.name) for frame in frames), ()))

    burning(exact).require(is_reported, 0.995, samples=400)


def test_ruby_and_c_interleave(exact):
    order = ("Object#outer", "Native.call_back", "call_back", "rb_yield", "block in Object#outer",
             "Object#inner", "Native.call_back", "call_back", "rb_yield", "block in Object#inner",
             "Object#work", "Native.burn", "burn")
    burning(exact).under("Object#outer").require(
        lambda stack: stack.has("__libc_start_main", *order), NEARLY_ALL, FEW)


def test_a_c_method_stands_just_outside_its_function(exact):
    burning(exact).require(lambda stack: stack.names[-2] == "Native.burn", 0.995)


@pytest.mark.long_hold
def test_every_return_to_c_of_a_deep_stack(exact):
    order = ("Object#deep_in_c", "call_back", "block in Object#deep_in_c") * 200
    burning(exact).under("Object#deep_in_c").require(
        lambda stack: stack.whole and stack.has(*order, "Object#deep_in_c"), NEARLY_ALL, FEW)


def test_the_dispatch_loop_is_replaced(exact):
    exact.under("Object#work").require(
        lambda stack: not {"rb_vm_exec", "vm_exec_core", "[jit]"} & set(stack.names), 0.99)


def test_a_rescue_clause_without_the_lock(exact):
    order = (f"{CART}#recover", f"rescue in {CART}#recover", "Native.burn_unlocked")
    exact.under("burn_freely").require(
        lambda stack: ruby_names(stack)[-3:] == order, NEARLY_ALL, FEW)


def test_a_thread_and_a_fiber_have_only_their_own_frames(exact):
    for method in ("Object#in_thread", "Object#in_fiber", "Object#in_ractor"):
        exact.under(method).require(
            lambda stack: not {"<main>", "Fiber#resume"} & set(stack.names), NEARLY_ALL, FEW)


def test_a_sleeping_thread_lends_its_stack_to_none(exact):
    assert exact.under("Object#asleep").samples <= 3


def test_garbage_collection_shows(exact):
    exact.under("Object#collect").require(lambda stack: stack.has("[gc]"), 0.8)
    exact.under("Object#allocate").require(lambda stack: stack.has("[gc]"), 0.8)
    burning(exact).require(lambda stack: not stack.has("[gc]"), 0.995)


def test_labels_name_the_thread_and_the_interpreter(module_box, ruby, recording):
    table = module_box.run(module_box.unspool, "report", "scenes.pb.gz",
                           "--group-by", "thread,interpreter").stdout
    version = module_box.run(ruby.program(module_box), "-e", "print RUBY_VERSION").stdout
    assert re.search(f"a name of more than fifteen bytes.*Ruby {version}", table), table


def line_with(box, text):
    source = (box.path / "scenes.rb").read_text().splitlines()
    return 1 + next(index for index, line in enumerate(source) if text in line)


def test_the_line_of_running_code_is_right_or_left_out(module_box, ruby, exact):
    line = line_with(module_box, "def fibonacci")
    stacks = exact.under("Object#fibonacci", "Object#fibonacci")
    stacks.require(lambda stack: stack.whole and ruby_frames(stack)[-2].line == line, 0.95)
    stacks.require(lambda stack: ruby_frames(stack)[-1].line == (0 if ruby.jit else line), 0.8)


def test_the_line_that_calls_a_helper(module_box, exact):
    frame = ("Object#look_up", "scenes.rb", line_with(module_box, "The line that hashes"))
    exact.under("Object#look_up", "rb_hash_aref").require(
        lambda stack: frame in ruby_frames(stack), NEARLY_ALL, FEW)


def test_no_line_that_is_jumped_over(module_box, ruby, exact):
    source = (module_box.path / "scenes.rb").read_text().splitlines()

    def text(stack):
        [line] = (frame.line for frame in ruby_frames(stack) if frame.name == "Object#branch")
        return source[line - 1] if line else ""

    stacks = exact.under("Object#branch")
    stacks.require(lambda stack: "Jumped over" not in text(stack), 0.99, 500)
    if not ruby.jit:
        stacks.require(text, 0.75)
        stacks.under("[gc]").require(
            lambda stack: "that allocates" in text(stack), NEARLY_ALL, FEW)
