%% Each function allocates a frame over the return addresses that `litter` has just left there, and
%% works for a while before it sets the slots.
-module(stale).
-export([main/1, loop/2, selects/4]).

main([Milliseconds]) ->
    Map = maps:from_list([{{Key}, Key} || Key <- lists:seq(1, 100)]),
    work:for_cpu_ms(list_to_integer(Milliseconds), fun() -> ?MODULE:loop(20000, Map) end).

loop(0, _) ->
    ok;
loop(Left, Map) ->
    litter(8),
    branches(Left, Left band 3),
    litter(8),
    guards(Map, {Left band 63}, [Left, 1.5]),
    litter(8),
    wide(Left),
    litter(8),
    ?MODULE:selects({Left, 2}, Left band 1 + 1, Map, {Left band 63 + 1}),
    loop(Left - 1, Map).

litter(0) -> 0;
litter(Depth) -> litter(Depth - 1) + 1.

branches(X, Y) ->
    case Y of
        0 -> A = leaf(X), B = leaf(A), C = leaf(B), leaf(A + B + C + X);
        1 when X > 100 -> A = leaf(X), B = leaf(A), leaf(A + B) + 1;
        _ -> A = leaf(Y), B = leaf(X), C = leaf(A), leaf(A + B + C) + Y
    end.

guards(Map, Key, List) ->
    A = case Map of
            #{Key := Value} when List > [Value, 2.5] -> leaf(Value);
            #{} -> leaf(0)
        end,
    B = leaf(A),
    C = leaf(B),
    leaf(A + B + C) + length(List).

%% These BIFs are called outside a guard, and their results go to slots that are not yet set.
selects(Tuple, Index, Map, Key) ->
    A = element(Index, Tuple),
    B = map_get(Key, Map),
    C = is_map_key(Tuple, Map),
    D = Tuple < Key,
    E = leaf(A), F = leaf(B), G = leaf(E), H = leaf(F), I = leaf(G),
    {A, B, C, D, E, F, G, H, I, leaf(I)}.

wide(X) ->
    A = leaf(X), B = leaf(A), C = leaf(B), D = leaf(C), E = leaf(D), F = leaf(E), G = leaf(F),
    H = leaf(G), I = leaf(H), J = leaf(I), K = leaf(J), L = leaf(K), M = leaf(L), N = leaf(M),
    O = leaf(N), P = leaf(O), Q = leaf(P), R = leaf(Q),
    {A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R}.

leaf(X) -> X band 255.
