%% erl -noshell -run deep main DEPTH: see deep.c.
-module(deep).
-export([main/1]).

main([Depth]) ->
    case io:fread("", "~d") of
        {ok, [0]} ->
            for_ever(list_to_integer(Depth));
        {ok, [Units]} ->
            Times = repeat(Units, list_to_integer(Depth), [os:perf_counter(nanosecond)]),
            io:put_chars([[[integer_to_binary(Time), " "] || Time <- Times], "\n"]),
            main([Depth]);
        _ ->
            halt()
    end.

for_ever(Depth) ->
    descend(Depth),
    for_ever(Depth).

repeat(0, _, Times) -> lists:reverse(Times);
repeat(Units, Depth, Times) ->
    descend(Depth),
    repeat(Units - 1, Depth, [os:perf_counter(nanosecond) | Times]).

descend(1) -> leaf(20000, 0) + 1;
descend(Depth) -> descend(Depth - 1) + 1.

leaf(0, X) -> X;
leaf(I, X) -> leaf(I - 1, (X * 31 + I) band 16#ffff).
