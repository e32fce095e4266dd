import pytest

from harness import beam


@pytest.fixture(scope="module", params=beam.RELEASES)
def erlang(request, module_box):
    return beam.Erlang(module_box, request.param, beam.WORKLOADS)


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "JPperf"])
def perf(request):
    return request.param
