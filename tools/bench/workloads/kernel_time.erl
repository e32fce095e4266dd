%% erl FLAGS -noshell -run kernel_time main phases|server SECONDS: see kernel_time.c. FLAGS are
%% ERLANG_FLAGS of suite/truth.py, and cpu_clock.so must be in the current folder.
%%
%% A file is read on a dirty scheduler, so the truth is the whole emulator's CPU time around each
%% call. That is the function's own only while no scheduler spins, and while moving between
%% schedulers takes little of it. So the short calls are ones that need no dirty scheduler.
-module(kernel_time).
-export([main/1]).

-define(PAGE, 4096).
-define(CHUNK_PAGES, 256).
-define(PHASE_ROUNDS, 6).
-record(part, {name, run, share, spent = 0.0, done = 0}).

main([Mode, Seconds]) ->
    ok = erlang:load_nif("./cpu_clock", 0),
    {ok, Random} = file:open("/dev/urandom", [read, raw, binary]),
    put(random, Random),
    put(page, binary:copy(<<1>>, ?PAGE)),
    Parts = [#part{name = compute, run = fun compute/1, share = 0.1},
             #part{name = long_calls, run = fun long_calls/1, share = 0.4},
             #part{name = short_calls, run = fun short_calls/1, share = 0.3},
             #part{name = page_faults, run = fun page_faults/1, share = 0.2}],
    [io:format("truth ~s ~.6f~n", [Name, Spent])
     || #part{name = Name, spent = Spent} <- rounds(Mode, number(Seconds), Parts)],
    io:format("truth total ~.6f~n", [process_seconds()]),
    halt().

number(Text) ->
    try list_to_float(Text) catch error:badarg -> list_to_integer(Text) end.

process_seconds() -> erlang:nif_error(not_loaded).

rounds(Mode, Duration, Parts) ->
    case Duration - lists:sum([Part#part.spent || Part <- Parts]) of
        Left when Left > 0 ->
            Phases = min(Duration / ?PHASE_ROUNDS, Left),
            rounds(Mode, Duration, [take_turn(Mode, Phases, Part) || Part <- Parts]);
        _ ->
            Parts
    end.

take_turn("phases", Phases, Part) ->
    run_for(Phases, Part);
%% Reads are four times as long and as rare as the rest, so that their moves weigh little.
take_turn("server", _, #part{name = long_calls} = Part) ->
    case rand:uniform(4) of
        1 -> serve(4, Part);
        _ -> Part
    end;
take_turn("server", _, Part) ->
    serve(1, Part).

serve(Scale, Part) ->
    After = run_for(Scale * (0.0035 + 0.0015 * rand:uniform()), Part),
    receive after 1 -> After end.

run_for(Round, #part{run = Run, share = Share, spent = Spent, done = Done} = Part) ->
    Units = if Done == 0 -> 1; true -> 1 + trunc(Round * Share * Done / Spent) end,
    Start = process_seconds(),
    Run(Units),
    Part#part{spent = Spent + process_seconds() - Start, done = Done + Units}.

compute(Units) -> compute(Units * 200, 0).

compute(0, X) -> X;
compute(I, X) -> compute(I - 1, (X * 31 + I) band 16#ffff).

%% Each collects its garbage, or the next function would pay for that.
long_calls(Pages) when Pages =< 0 -> ok;
long_calls(Pages) ->
    {ok, _} = file:read(get(random), min(Pages, 4 * ?CHUNK_PAGES) * ?PAGE),
    erlang:garbage_collect(),
    long_calls(Pages - 4 * ?CHUNK_PAGES).

%% The C library looks at /etc/localtime each time, unless TZ is set.
short_calls(0) -> ok;
short_calls(Count) ->
    {_, _} = erlang:localtime(),
    short_calls(Count - 1).

%% A binary this large gets a mapping of its own.
page_faults(Pages) when Pages =< 0 -> ok;
page_faults(Pages) ->
    <<_/binary>> = binary:copy(get(page), max(min(Pages, ?CHUNK_PAGES), 130)),
    erlang:garbage_collect(),
    page_faults(Pages - ?CHUNK_PAGES).
