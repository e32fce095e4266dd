import pytest

from harness import cpython


@pytest.fixture(scope="module", params=cpython.versions())
def python(request):
    return cpython.Python.find(request.param)
