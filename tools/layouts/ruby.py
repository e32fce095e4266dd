#!/usr/bin/python3
"""Prints the rows of interp/ruby/layouts.inc for one minor version of CRuby.

    tools/layouts/ruby.py SOURCE RUBY >> interp/ruby/layouts.inc

SOURCE is an unpacked source release, with its id.h. RUBY is an installed interpreter of the same
minor version, which tells where its public headers and its config.h are. The compilers only
evaluate constants: nothing is linked or run.
"""
import argparse
import re
import subprocess
import sys
import textwrap
from pathlib import Path

COMPILERS = {"EM_X86_64": "x86_64-linux-gnu-gcc", "EM_AARCH64": "aarch64-linux-gnu-gcc"}
HEADERS = ("ruby/ruby.h", "ruby/version.h", "vm_core.h", "iseq.h", "ractor_core.h",
           "internal/class.h")
LAYOUT_HEADER = Path(__file__).resolve().parents[2] / "interp/ruby/layout.h"


def offset(struct: str, member: str) -> str:
    return f"offsetof(struct {struct}, {member})"


def body(member: str) -> str:
    return offset("rb_iseq_constant_body", member)


# The members of struct usp_ruby_layout.
MEMBERS = {
    "major": "RUBY_API_VERSION_MAJOR",
    "minor": "RUBY_API_VERSION_MINOR",
    "frame_size": "sizeof(rb_control_frame_t)",
    "ec_stack_start": offset("rb_execution_context_struct", "machine.stack_start"),
    "thread_ec": offset("rb_thread_struct", "ec"),
    "thread_name": offset("rb_thread_struct", "name"),
    "ractor_running_ec": offset("rb_ractor_struct", "threads.running_ec"),
    "vm_lock_owner": offset("rb_vm_struct", "ractor.sync.lock_owner"),
    "body_path": body("location.pathobj"),
    "body_base_label": body("location.base_label"),
    "body_label": body("location.label"),
    "body_first_line": body("location.first_lineno"),
    "first_line_is_fixnum": "sizeof(((rb_iseq_location_t *)0)->first_lineno) == sizeof(VALUE)",
    "body_lines": body("insns_info.body"),
    "body_line_count": body("insns_info.size"),
    "body_line_index": body("insns_info.succ_index_table"),
    "body_parent": body("parent_iseq"),
    "line_entry_size": "sizeof(struct iseq_insn_info_entry)",
    "inline_string": offset("RString", "as.embed.ary"),
    "inline_array_length_mask": "RARRAY_EMBED_LEN_MASK",
    "singleton_flag": "RUBY_FL_SINGLETON",
    "old_flags": "RUBY_FL_PROMOTED",
    "last_operator_id": "tLAST_OP_ID",
}

# The constants of layout.h that have been the same in every version, and must be in a new one.
CONSTANTS = {
    "EC_STACK": offset("rb_execution_context_struct", "vm_stack"),
    "EC_STACK_WORDS": offset("rb_execution_context_struct", "vm_stack_size"),
    "EC_FRAME": offset("rb_execution_context_struct", "cfp"),
    "EC_TAG": offset("rb_execution_context_struct", "tag"),
    "EC_THREAD": offset("rb_execution_context_struct", "thread_ptr"),
    "THREAD_RACTOR": offset("rb_thread_struct", "ractor"),
    "THREAD_VM": offset("rb_thread_struct", "vm"),
    "FRAME_PC": offset("rb_control_frame_struct", "pc"),
    "FRAME_ISEQ": offset("rb_control_frame_struct", "iseq"),
    "FRAME_ENV": offset("rb_control_frame_struct", "ep"),
    "ISEQ_BODY": offset("rb_iseq_struct", "body"),
    "BODY_SIZE": body("iseq_size"),
    "BODY_ENCODED": body("iseq_encoded"),
    "METHOD_DEFINITION": offset("rb_method_entry_struct", "def"),
    "METHOD_OWNER": offset("rb_method_entry_struct", "owner"),
    "DEFINITION_BODY": offset("rb_method_definition_struct", "body"),
    "DEFINITION_ID": offset("rb_method_definition_struct", "original_id"),
    "DEFINITION_SERIAL": offset("rb_method_definition_struct", "method_serial"),
    "SVAR_METHOD": offset("vm_svar", "cref_or_me"),
    "STRING_POINTER": offset("RString", "as.heap.ptr"),
    "ARRAY_POINTER": offset("RArray", "as.heap.ptr"),
    "STRING_OUTSIDE": "RSTRING_NOEMBED",
    "ARRAY_INLINE": "RARRAY_EMBED_FLAG",
    "ARRAY_LENGTH_SHIFT": "RARRAY_EMBED_LEN_SHIFT",
    **{f"TYPE_{name}": f"RUBY_T_{name}"
       for name in ("MASK", "CLASS", "MODULE", "STRING", "ARRAY", "IMEMO", "MOVED")},
    "IMEMO_SVAR": "imemo_svar",
    "IMEMO_METHOD": "imemo_ment",
    "IMEMO_ISEQ": "imemo_iseq",
    **{f"ISEQ_TYPE_{name}": f"ISEQ_TYPE_{name}" for name in ("METHOD", "BLOCK", "EVAL", "MAIN")},
    **{f"KIND_{name}": f"VM_FRAME_MAGIC_{name}" for name in (
        "MASK", "METHOD", "BLOCK", "CLASS", "TOP", "CFUNC", "IFUNC", "EVAL", "RESCUE", "DUMMY")},
    "FLAG_FINISH": "VM_FRAME_FLAG_FINISH",
    "FLAG_LOCAL": "VM_ENV_FLAG_LOCAL",
}


def probe_source() -> str:
    lines = [f'#include "{header}"' for header in (*HEADERS, LAYOUT_HEADER)]
    lines += [f'_Static_assert(USP_RUBY_{name} == (long)({value}), "{name} has changed");'
              for name, value in CONSTANTS.items()]
    lines += [f"const long layout_{name} = 1 + ({value});" for name, value in MEMBERS.items()]
    return "\n".join(lines)


def evaluate(compiler: str, folders: list[str]) -> dict[str, int]:
    """Reads the values from assembly. Each is stored plus one, as a zero has another directive."""
    command = [compiler, "-S", "-w", "-xc", "-o-", "-", *(f"-I{folder}" for folder in folders)]
    assembly = subprocess.run(command, input=probe_source(), stdout=subprocess.PIPE, text=True,
                              check=True).stdout
    found = dict(re.findall(r"^layout_(\w+):\s+\.(?:quad|xword)\s+(\d+)", assembly, re.MULTILINE))
    return {name: int(found[name]) - 1 for name in MEMBERS}


def public_headers(ruby: str) -> list[str]:
    script = 'puts RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir")'
    return subprocess.check_output([ruby, "-e", script], text=True).splitlines()


def row(machine: str, values: dict[str, int]) -> str:
    members = " ".join(f".{name}={value}," for name, value in values.items())
    wrapped = textwrap.fill(f"{{ .machine={machine}, {members} }},", 88, subsequent_indent="  ")
    return wrapped.replace("=", " = ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("ruby")
    arguments = parser.parse_args()
    try:
        folders = [arguments.source, *public_headers(arguments.ruby)]
        for machine, compiler in COMPILERS.items():
            print(row(machine, evaluate(compiler, folders)))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot work out the layout: {error}")


if __name__ == "__main__":
    main()
