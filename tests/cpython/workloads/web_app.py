"""A WSGI application whose two pages end in different C functions."""
import ctypes

library = ctypes.CDLL("./leaves.so")


def page_a():
    library.leaf_a(2000000)


def page_b():
    library.leaf_b(2000000)


def application(environment, start_response):
    {"/a": page_a, "/b": page_b}[environment["PATH_INFO"]]()
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
