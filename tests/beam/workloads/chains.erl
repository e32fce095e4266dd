%% Switches between two call chains every few microseconds. Each ends in its own BIF.
-module(chains).
-export([main/1]).

main([Milliseconds]) ->
    Term = lists:seq(1000, 1100),
    work:for_cpu_ms(list_to_integer(Milliseconds), fun() -> alternate(2000, Term) end).

alternate(0, _) ->
    ok;
alternate(Left, Term) ->
    a_outer(Term),
    b_outer(Term),
    alternate(Left - 1, Term).

a_outer(Term) -> a_middle(Term) + 1.
a_middle(Term) -> a_inner(Term) + 1.
a_inner(Term) -> erlang:external_size(Term) + 1.

b_outer(Term) -> b_middle(Term) + 1.
b_middle(Term) -> b_inner(Term) + 1.
b_inner(Term) -> erlang:phash2(Term) + 1.
