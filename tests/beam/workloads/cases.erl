%% Runs each kind of work in a process of its own, under callers that the node itself reports.
-module(cases).
-export([main/1, entry/2]).
-export([spin/0, bif/0, bignum/0, nif/0, dirty_cpu/0, dirty_io/0, collect/0, dirty_collect/0,
         collect_other/0, raise/0, traced/0, deep/0, idle/0, nap/0, hang/0, scribble/0]).

main([Milliseconds | Cases]) ->
    erlang:system_flag(backtrace_depth, 64),
    ok = io:setopts([{encoding, unicode}]),
    ok = native:load(),
    [run(list_to_atom(Case), list_to_integer(Milliseconds)) || Case <- Cases].

run(Case, Milliseconds) ->
    {_, Monitor} = start(Case, [Case, Milliseconds]),
    receive {'DOWN', Monitor, _, _, Reason} -> normal = Reason end.

start(bif, Arguments) -> proc_lib:spawn_opt(?MODULE, entry, Arguments, [monitor]);
start(_, Arguments) -> spawn_monitor(?MODULE, entry, Arguments).

entry(Case, Milliseconds) ->
    lists:member(Case, [spin, bif]) orelse register(list_to_atom("é_" ++ atom_to_list(Case)), self()),
    [ok] = [größe(fun() -> {ok, _} = 'λ→'(Each, Milliseconds), ok end) || Each <- [Case]],
    done.

größe(Fun) ->
    try Fun()
    catch throw:never -> never
    end.

'λ→'(Case, Milliseconds) ->
    prepare(Case),
    {ok, measure(Case, Milliseconds)}.

measure(Case, Milliseconds) ->
    {current_stacktrace, [_ | Callers]} = process_info(self(), current_stacktrace),
    [io:format("~s ~ts:~ts/~w (~ts:~w)~n",
               [Case, atom_to_list(M), atom_to_list(F), A, File, Line])
     || {M, F, A, [{file, File}, {line, Line}]} <- lists:reverse(Callers)],
    ok = work:for_cpu_ms(Milliseconds, fun ?MODULE:Case/0),
    Case.

prepare(traced) -> erlang:trace_pattern({?MODULE, count_traced, 2}, true, [local, call_count]);
prepare(_) -> ok.

spin() -> {count(1000000, 0)}.
count(0, Sum) -> Sum;
count(Left, Sum) -> count(Left - 1, (Sum + Left) band 16#ffff).

traced() -> {count_traced(100000, 0)}.
count_traced(0, Sum) -> Sum;
%% Divides, so that the tracer does not get nearly all of the time.
count_traced(Left, Sum) ->
    count_traced(Left - 1, (Sum + 9999991) rem (Left + 7919) rem (Left + 101) rem Left).

bif() -> {hash(500, lists:seq(1, 1000))}.
hash(0, _) -> ok;
hash(Left, Term) -> put(hash, erlang:phash2(Term)), hash(Left - 1, Term).

bignum() -> {square(100, 1 bsl (20000 + length(get())) - 1, 0)}.
square(0, _, Last) -> Last;
square(Left, Big, _) -> square(Left - 1, Big, Big * Big).

nif() -> {native:burn(1000)}.
dirty_cpu() -> {native:burn_dirty_cpu(20000)}.
dirty_io() -> {native:burn_dirty_io(20000)}.

%% The first is short enough for a normal scheduler.
collect() -> {collect(100, 2000)}.
dirty_collect() -> {collect(1, 500000)}.
collect(0, _) -> ok;
collect(Left, Size) -> put(live, grow(Size, [])), collect(Left - 1, Size).
grow(0, List) -> List;
grow(Left, List) -> grow(Left - 1, [{Left} | List]).

%% The other process is collected on a dirty scheduler while it waits.
collect_other() ->
    Self = self(),
    Other = spawn(fun() -> {wait(Self, grow(500000, []))} end),
    receive waiting -> ok end,
    [erlang:garbage_collect(Other) || _ <- lists:seq(1, 10)],
    Other ! stop.
wait(Parent, Live) ->
    Parent ! waiting,
    receive stop -> Live end.

raise() -> {catch_each(10000)}.
catch_each(0) -> ok;
catch_each(Left) ->
    try {thrower(Left)} catch error:badarith -> ok end,
    catch_each(Left - 1).
thrower(Left) -> {Left div (Left band 1)}.

deep() -> {descend(100000)}.
descend(0) -> count(10000000, 0);
descend(Left) -> descend(Left - 1) + 1.

idle() ->
    [erlang:yield() || _ <- lists:seq(1, 10000)],
    receive after 1 -> ok end.

%% Asleep for three quarters of the time, if nothing else wants the CPU.
nap() ->
    Start = erlang:monotonic_time(microsecond),
    native:burn(4000),
    Middle = erlang:monotonic_time(microsecond),
    native:sleep(12000),
    io:format("times ~w ~w~n", [Middle - Start, erlang:monotonic_time(microsecond) - Middle]).

hang() ->
    spawn(fun() -> {native:sleep_dirty(600000000)} end),
    receive after 10 -> ok end,
    {native:sleep(600000000)}.

scribble() -> {native:scribble(500)}.
