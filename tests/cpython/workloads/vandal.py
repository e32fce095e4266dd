"""Damages the interpreter's structures, works meanwhile, and mends them: vandal.py LIBRARY"""
import ctypes
import sys

library = ctypes.PyDLL(sys.argv[1])
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
WORD = 8


def word(address):
    return ctypes.c_uint64.from_address(address)


def place_of(value, start, size=200):
    """The address at which a struct keeps a pointer."""
    return next(at for at in range(start, start + size, WORD) if word(at).value == value)


def frame_of(frame_object):
    """From 3.11, f_frame follows f_back in a frame object."""
    address = id(frame_object)
    return word(address + object.__basicsize__ + WORD).value \
        if sys.version_info >= (3, 11) else address


def damage(address, value):
    library.work_while_damaged(ctypes.c_uint64(address), ctypes.c_uint64(value), 150)


def link_to(value):
    here, caller = sys._getframe(0), sys._getframe(1)
    damage(place_of(frame_of(caller), frame_of(here)), value or frame_of(here))


def overwrite(attribute, value):
    code = overwrite.__code__
    damage(place_of(id(getattr(code, attribute)), id(code)), value)


def cycle():
    link_to(None)


def wild_link():
    link_to(0x1000)


def wild_name():
    overwrite("co_filename", 0x1000)


def wild_type():
    damage(place_of(id(type(damage.__code__)), id(damage.__code__)), id(int))


def endless_table():
    table = getattr(damage.__code__, "co_linetable", None) or damage.__code__.co_lnotab
    damage(place_of(len(table), id(table) + object.__basicsize__), 1 << 62)


def unharmed():
    library.leaf_a(200000000)


endless_table()  # First, before the table is known.
cycle()
wild_link()
wild_name()
wild_type()
unharmed()
print("survived")
