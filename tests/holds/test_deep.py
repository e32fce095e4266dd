"""A worker finishes what a hold could not, however deep the stack is."""


def test_new_code_on_a_deep_stack(box):
    program = box.cc("holds/workloads/deep_and_new.c", "-fno-asynchronous-unwind-tables")
    stacks = box.record(program).stacks.where(
        lambda stack: stack.verified and stack.names and stack.names[-1].startswith("leaf_"))
    stacks.require(lambda stack: stack.whole and stack.names.count("descend") == 129, 1, samples=20)
