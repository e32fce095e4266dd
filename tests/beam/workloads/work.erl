%% What the workloads share.
-module(work).
-export([for_cpu_ms/2, remove_perf_map/0]).

%% Calls Fun until the node has used this much more CPU time.
for_cpu_ms(Milliseconds, Fun) ->
    until(cpu_ms() + Milliseconds, Fun).

until(End, Fun) ->
    Fun(),
    case cpu_ms() < End of
        true -> until(End, Fun);
        false -> ok
    end.

cpu_ms() ->
    element(1, statistics(runtime)).

remove_perf_map() ->
    file:delete("/tmp/perf-" ++ os:getpid() ++ ".map").
