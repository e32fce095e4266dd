"""LuaJIT inside other programs, in running ones, and in one that damages it."""
import http.client
import socket
import subprocess
import sysconfig
import threading
import time
from pathlib import Path

import pytest

from harness import debian, luajit

SPIN = """
local function {0}() local x = 1 for i = 1, 1e6 do x = (x * 1.0001 + i) % 1000 end end
while os.clock() < 0.5 do {0}() end
"""
NGINX_PACKAGES = ("nginx", "libnginx-mod-http-lua", "libnginx-mod-http-ndk", "lua-resty-core",
                  "lua-resty-lrucache", "libluajit2-5.1-2", "libluajit2-5.1-common")
NGINX_CONFIGURATION = """
load_module {root}/usr/lib/nginx/modules/ndk_http_module.so;
load_module {root}/usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    lua_package_path "{root}/usr/share/lua/5.1/?.lua;./?.lua";
    init_by_lua_block {{ jit.{jit}() }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ content_by_lua_block {{ require("handler").handle() }} }}
    }}
}}
"""


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_stripped_host_with_a_state_for_each_thread(box, linking):
    host = box.cc("luajit/workloads/host.c", linking, "-s", "-l:libluajit-5.1.a", "-lm")
    assert b"lua" not in subprocess.check_output(["readelf", "--dyn-syms", "-W", host]).lower()
    stacks = box.record(host, SPIN.format("first"), SPIN.format("second")).stacks
    luajit.verified(stacks).require(lambda stack: stack.whole and luajit.lua_names(stack) in (
        ("?", "first"), ("?", "second")), 0.9)
    assert stacks.under("first").samples > 20 and stacks.under("second").samples > 20


def start_endless(box, build, jit, what):
    target = box.start(*luajit.command(box, build, jit, "endless.lua", what))
    assert target.stdout.readline() == "ready\n"
    return target


@pytest.mark.parametrize("jit", luajit.MODES)
@pytest.mark.parametrize("build", luajit.BUILDS)
def test_attach_inside_one_loop(box, build, jit):
    stacks = box.attach(start_endless(box, build, jit, "spin").pid, 0.5).stacks
    stacks.require(lambda stack: stack.whole and stack.has("main", "c_call"), 0.95, samples=20)
    luajit.verified(stacks).require(lambda stack: stack.has("c_call", "outer", "spin"), 1,
                                    samples=20)


@pytest.mark.parametrize("jit", luajit.MODES)
@pytest.mark.parametrize("build", luajit.BUILDS)
def test_thread_that_waits_in_an_ffi_call(box, build, jit):
    target = start_endless(box, build, jit, "wait")
    while Path(f"/proc/{target.pid}/stat").read_text().split()[2] != "S":
        time.sleep(0.01)
    names = [line.split()[0] for line in box.run(box.unspool, "dump", "-p", target.pid)
             .stdout.splitlines() if line.startswith(" ")]
    expected = ["wait", "outer", "c_call", "main"]
    assert "poll" in names[0] and [name for name in names if name in expected] == expected


@pytest.mark.sanitize
@pytest.mark.parametrize("build", luajit.BUILDS)
def test_target_that_overwrites_its_structures(box, build):
    recording = luajit.record(box, build, "on", "vandal.lua", 0.5, flags=("-F", 2999))
    assert recording.stdout == "survived\n"
    stacks = recording.stacks.under("c_vandalise")
    assert stacks.where(lambda stack: not stack.verified).samples > 20
    assert stacks.under("pcall", "?", "victim", "vandalise", "leaf_b").samples > 20


def start_nginx(box, jit):
    """Returns the master process and its port. It inherits the socket, so that is ready at once."""
    root = debian.unpack(*NGINX_PACKAGES)
    luajit.prepare(box)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        (box.path / "nginx.conf").write_text(
            NGINX_CONFIGURATION.format(root=root, port=port, jit=jit))
        listener.setblocking(False)
        libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
        master = box.start(root / "usr/sbin/nginx", "-p", box.path, "-c", "nginx.conf", "-e",
                           "stderr", pass_fds=[listener.fileno()], stderr=None,
                           env={"NGINX": f"{listener.fileno()};", "LD_LIBRARY_PATH": libraries})
    return master, port


def request(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/")
    assert connection.getresponse().read() == b"done\n"
    connection.close()


@pytest.mark.parametrize("jit", luajit.MODES)
def test_nginx_under_load(box, jit):
    master, port = start_nginx(box, jit)
    request(port)
    stop = threading.Event()

    def load():
        while not stop.is_set():
            request(port)

    client = threading.Thread(target=load)
    client.start()
    try:
        stacks = box.attach(master.pid, 1.5).stacks
    finally:
        stop.set()
        client.join()
    served = ("main", "ngx_master_process_cycle", "ngx_process_events_and_timers")
    stacks.require(lambda stack: stack.whole and stack.has(*served), 0.9)
    stacks = luajit.verified(stacks)
    stacks.under("leaf_a").require(lambda stack: stack.has(
        *served, "ngx_http_core_content_phase", "handle", "price", "leaf_a"), 0.95, samples=20)
    # These run after the handler has yielded to the event loop.
    stacks.under("ngx_md5_update").require(lambda stack: stack.has(
        *served, "ngx_event_expire_timers", "handle", "digest", "ngx_md5_update"), 0.95, samples=20)
