%% erl -noshell -run deep main DEPTH: see deep.c.
-module(deep).
-export([main/1]).

main([Depth]) ->
    case io:fread("", "~d") of
        {ok, [Units]} ->
            repeat(Units, list_to_integer(Depth)),
            io:put_chars("done\n"),
            main([Depth]);
        _ ->
            halt()
    end.

repeat(0, _) -> ok;
repeat(Units, Depth) ->
    descend(Depth),
    repeat(Units - 1, Depth).

descend(1) -> leaf(100000, 0) + 1;
descend(Depth) -> descend(Depth - 1) + 1.

leaf(0, X) -> X;
leaf(I, X) -> leaf(I - 1, (X * 31 + I) band 16#ffff).
