%% The functions of native.c. Times are in microseconds.
-module(native).
-export([load/0, burn/1, burn_dirty_cpu/1, burn_dirty_io/1, sleep/1, sleep_dirty/1, scribble/1]).

load() -> erlang:load_nif("./native", 0).

burn(_) -> erlang:nif_error(not_loaded).
burn_dirty_cpu(_) -> erlang:nif_error(not_loaded).
burn_dirty_io(_) -> erlang:nif_error(not_loaded).
sleep(_) -> erlang:nif_error(not_loaded).
sleep_dirty(_) -> erlang:nif_error(not_loaded).
scribble(_) -> erlang:nif_error(not_loaded).
