#!/usr/bin/env python3
"""Writes the table of offsets for one CPython version, from its installed headers.

    tools/layouts/cpython.py /usr/include/python3.11

The headers are compiled once for each architecture, and nothing is run.
"""
import argparse
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

TABLES = Path(__file__).resolve().parents[2] / "interp/cpython/layouts"
COMPILERS = {"EM_X86_64": "x86_64-linux-gnu-gcc", "EM_AARCH64": "aarch64-linux-gnu-gcc"}
FIRST_DESCRIBED = 13

PREAMBLE = """
#define Py_BUILD_CORE 1
#define NDEBUG 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#if __has_include(<internal/pycore_interpframe.h>)
#include <internal/pycore_interpframe.h>
#endif
typedef _PyInterpreterFrame Frame;
#else
typedef PyFrameObject Frame;
/* Objects/dict-common.h, which is not installed. */
struct _dictkeysobject {
    Py_ssize_t dk_refcnt, dk_size;
    void *lookup;
    Py_ssize_t dk_usable, dk_nentries;
    char dk_indices[];
};
#endif
#define EMIT(name, value) __asm__ volatile("\\n@ " name " %c0" : : "i"((long)(value)))
/* The optimiser folds these two, which offsetof cannot express. */
#define STRING_BIT(field) ({ \\
    PyASCIIObject s = {0}; unsigned word; s.state.field = 1; \\
    memcpy(&word, &s.state, sizeof(word)); __builtin_ctz(word); })
#define BEFORE_OBJECT(accessor) ((char *)accessor(object) - (char *)object)
"""


class Field(NamedTuple):
    """A member of struct usp_py_layout, for the minor versions from `since` to `until`."""
    name: str
    expression: str
    since: int = 9
    until: int = 99
    described: str = ""  # Where _Py_DebugOffsets has the same number.
    free_threaded: bool = False  # Only such builds have it.


def at(struct: str, member: str) -> str:
    return f"offsetof({struct}, {member})"


FIELDS = [
    Field("runtime_interpreters", at("_PyRuntimeState", "interpreters.head"),
          described="runtime_state.interpreters_head"),
    Field("interp_next", at("PyInterpreterState", "next"), described="interpreter_state.next"),
    Field("interp_threads", at("PyInterpreterState", "tstate_head"), until=10),
    Field("interp_threads", at("PyInterpreterState", "threads.head"), since=11,
          described="interpreter_state.threads_head"),
    Field("interp_modules", at("PyInterpreterState", "modules"), until=11),
    Field("interp_modules", at("PyInterpreterState", "imports.modules"), since=12,
          described="interpreter_state.imports_modules"),

    Field("thread_next", at("PyThreadState", "next"), described="thread_state.next"),
    Field("thread_interp", at("PyThreadState", "interp"), described="thread_state.interp"),
    Field("thread_frame", at("PyThreadState", "frame"), until=10),
    Field("thread_frame", at("PyThreadState", "current_frame"), since=13,
          described="thread_state.current_frame"),
    Field("thread_cframe", at("PyThreadState", "cframe"), since=10, until=12),
    Field("thread_root_cframe", at("PyThreadState", "root_cframe"), since=10, until=12),
    Field("thread_base_frame", at("PyThreadState", "base_frame"), since=15,
          described="thread_state.base_frame"),
    Field("thread_chunk", at("PyThreadState", "datastack_chunk"), since=11,
          described="thread_state.datastack_chunk"),
    Field("thread_pthread", at("PyThreadState", "thread_id"), described="thread_state.thread_id"),
    Field("thread_tid", at("PyThreadState", "native_thread_id"), since=11,
          described="thread_state.native_thread_id"),
    Field("cframe_previous", at("CFrame", "previous"), since=10, until=10),
    Field("cframe_previous", at("_PyCFrame", "previous"), since=11, until=12),
    Field("cframe_frame", at("_PyCFrame", "current_frame"), since=11, until=12),

    Field("frame_previous", at("Frame", "f_back"), until=10),
    Field("frame_previous", at("Frame", "previous"), since=11,
          described="interpreter_frame.previous"),
    Field("frame_code", at("Frame", "f_code"), until=12),
    Field("frame_code", at("Frame", "f_executable"), since=13,
          described="interpreter_frame.executable"),
    Field("frame_position", at("Frame", "f_lasti"), until=10),
    Field("frame_position", at("Frame", "prev_instr"), since=11, until=12),
    Field("frame_position", at("Frame", "instr_ptr"), since=13,
          described="interpreter_frame.instr_ptr"),
    Field("frame_is_entry", at("Frame", "is_entry"), since=11, until=11),
    Field("frame_owner", at("Frame", "owner"), since=12, described="interpreter_frame.owner"),
    Field("frame_tlbc_index", at("Frame", "tlbc_index"), since=14, free_threaded=True,
          described="interpreter_frame.tlbc_index"),
    Field("frame_generator", at("Frame", "f_gen"), until=10),
    Field("frame_saved_stack", at("Frame", "f_stacktop"), until=9),
    Field("frame_saved_stack", at("Frame", "f_stackdepth"), since=10, until=10),
    Field("frame_object_size", "sizeof(Frame)", until=10),
    Field("first_entry_owner", "FRAME_OWNED_BY_CSTACK", since=12, until=13),
    Field("first_entry_owner", "FRAME_OWNED_BY_INTERPRETER", since=14),

    Field("code_name", at("PyCodeObject", "co_name"), until=10),
    Field("code_name", at("PyCodeObject", "co_qualname"), since=11,
          described="code_object.qualname"),
    Field("code_file", at("PyCodeObject", "co_filename"), described="code_object.filename"),
    Field("code_lines", at("PyCodeObject", "co_lnotab"), until=9),
    Field("code_lines", at("PyCodeObject", "co_linetable"), since=10,
          described="code_object.linetable"),
    Field("code_first_line", at("PyCodeObject", "co_firstlineno"),
          described="code_object.firstlineno"),
    Field("code_version", at("PyCodeObject", "co_version"), since=12),
    Field("code_tlbc", at("PyCodeObject", "co_tlbc"), since=14, free_threaded=True,
          described="code_object.co_tlbc"),
    Field("code_size", "sizeof(PyCodeObject)", until=10),
    Field("code_size", at("PyCodeObject", "co_code_adaptive"), since=11,
          described="code_object.co_code_adaptive"),
    Field("tlbc_entries", at("_PyCodeArray", "entries"), since=14, free_threaded=True),

    Field("object_type", at("PyObject", "ob_type"), described="pyobject.ob_type"),
    Field("object_length", at("PyVarObject", "ob_size"), described="bytes_object.ob_size"),
    Field("bytes_data", at("PyBytesObject", "ob_sval"), described="bytes_object.ob_sval"),
    Field("string_state", at("PyASCIIObject", "state"), described="unicode_object.state"),
    Field("string_ascii_size", "sizeof(PyASCIIObject)",
          described="unicode_object.asciiobject_size"),
    Field("string_compact_size", "sizeof(PyCompactUnicodeObject)"),
    Field("string_size", "sizeof(PyUnicodeObject)", described="unicode_object.size"),
    Field("string_kind_bit", "STRING_BIT(kind)"),
    Field("string_compact_bit", "STRING_BIT(compact)"),
    Field("string_ascii_bit", "STRING_BIT(ascii)"),

    Field("type_basic_size", at("PyTypeObject", "tp_basicsize")),
    Field("type_flags", at("PyTypeObject", "tp_flags"), described="type_object.tp_flags"),
    Field("type_dict_offset", at("PyTypeObject", "tp_dictoffset")),
    Field("type_shared_keys", at("PyHeapTypeObject", "ht_cached_keys"), since=11),
    Field("managed_dict_flag", "Py_TPFLAGS_MANAGED_DICT", since=11),
    Field("inline_values_flag", "Py_TPFLAGS_INLINE_VALUES", since=13),
    Field("managed_dict", "MANAGED_DICT_OFFSET", since=11, until=11),
    Field("managed_dict", "BEFORE_OBJECT(_PyObject_DictOrValuesPointer)", since=12, until=12),
    Field("managed_dict", "MANAGED_DICT_OFFSET", since=13),
    Field("managed_values", "BEFORE_OBJECT(_PyObject_ValuesPointer)", since=11, until=11),
    Field("dict_keys", at("PyDictObject", "ma_keys"), described="dict_object.ma_keys"),
    Field("dict_values", at("PyDictObject", "ma_values"), described="dict_object.ma_values"),
    Field("values_items", at("PyDictValues", "values"), since=11),
    Field("keys_slots", at("PyDictKeysObject", "dk_size"), until=10),
    Field("keys_log2_index_size", at("PyDictKeysObject", "dk_log2_index_bytes"), since=11),
    Field("keys_kind", at("PyDictKeysObject", "dk_kind"), since=11),
    Field("keys_count", at("PyDictKeysObject", "dk_nentries")),
    Field("keys_indices", at("PyDictKeysObject", "dk_indices")),
]


def evaluate(compiler: str, flags: list[str], expressions: dict[str, str]) -> dict[str, int]:
    """Has the compiler write each constant into its assembly output."""
    body = "".join(f'EMIT("{name}", {value});\n' for name, value in expressions.items())
    source = f"{PREAMBLE}void emit(PyObject *object) {{\n{body}}}\n"
    try:
        done = subprocess.run([compiler, "-O2", "-w", "-S", "-o-", "-xc", "-", *flags],
                              input=source, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        sys.exit(f"{compiler} is not installed: run `make deps layouts-cpython`")
    if done.returncode:
        sys.exit("the headers lack something that FIELDS or PREAMBLE names: see above")
    return {name: int(value) for name, value in re.findall(r"^@ (\w+) (-?\d+)", done.stdout, re.M)}


def initializer(member: str, values: dict[str, int]) -> str:
    items = " ".join(f".{name}~=~{value}," for name, value in values.items())
    lines = "".join(f"\t\t{line}\n" for line in textwrap.wrap(items, 84)).replace("~", " ")
    return f"\t.{member} = {{\n{lines}\t}},\n" if values else ""


def table(machine: str, flags: list[str], minor: int, free_threaded: bool) -> str:
    fields = [field for field in FIELDS
              if field.since <= minor <= field.until and field.free_threaded <= free_threaded]
    compiler = COMPILERS[machine]
    offsets = evaluate(compiler, flags, {field.name: field.expression for field in fields})
    described = {field.name: at("_Py_DebugOffsets", field.described) for field in fields
                 if field.described and minor >= FIRST_DESCRIBED}
    return (f"{{\n\t.minor = {minor}, .free_threaded = {str(free_threaded).lower()}, "
            f".machine = {machine},\n{initializer('headers', offsets)}"
            f"{initializer('described', evaluate(compiler, flags, described))}}},\n")


def write_index(folder: Path) -> None:
    names = sorted(path.name for path in folder.glob("3.*.inc"))
    (folder / "all.inc").write_text("// Written by tools/layouts/cpython.py.\n" + "".join(
        f'#include "{name}"\n' for name in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("include", type=Path, help="the folder that holds Python.h")
    parser.add_argument("--free-threaded", action="store_true",
                        help="describe the free-threaded build, from the ordinary one's headers")
    parser.add_argument("--output", type=Path, default=TABLES, help="the folder of the tables")
    options = parser.parse_args()
    if not (options.include / "internal").is_dir():
        sys.exit(f"{options.include} holds no CPython headers")
    flags = [f"-I{options.include}"] + ["-DPy_GIL_DISABLED=1"] * options.free_threaded
    build = evaluate(COMPILERS["EM_X86_64"], flags, {
        "minor": "PY_MINOR_VERSION", "micro": "PY_MICRO_VERSION",
        "free_threaded": "\n#ifdef Py_GIL_DISABLED\n1\n#else\n0\n#endif\n"})
    minor, free_threaded = build["minor"], bool(build["free_threaded"])
    path = options.output / f"3.{minor}{'t' * free_threaded}.inc"
    path.write_text(
        f"// Written by tools/layouts/cpython.py from the headers of 3.{minor}.{build['micro']}.\n"
        + "".join(table(machine, flags, minor, free_threaded) for machine in COMPILERS))
    write_index(options.output)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
