%% Loads version after version of the module `hot`, all of one size, and purges the old ones, so that
%% memory is reused. Version N has a function fN on line N + 10, which `callerN` alone calls.
%% Versions 0 and 1 differ in nothing but their lines from 4 and 5.
-module(reload).
-export([main/1, caller0/1, caller1/1, caller2/1, caller3/1, caller4/1, caller5/1]).

main([Milliseconds]) ->
    Versions = [{N, version(N)} || N <- lists:seq(0, 5)],
    work:for_cpu_ms(list_to_integer(Milliseconds), fun() -> [swap(Each) || Each <- Versions] end).

version(N) ->
    Source = io_lib:format("-module(hot). -export([get/0]). get() -> fun f~w/1.~s"
                           "f~w(0) -> 0; f~w(Left) -> f~w(Left - 1).",
                           [N rem 4, lists:duplicate(N + 9, $\n) | lists:duplicate(3, N rem 4)]),
    {ok, Tokens, _} = erl_scan:string(lists:flatten(Source)),
    {ok, hot, Binary} = compile:forms(forms(Tokens), [{source, "hot.erl"}]),
    Binary.

forms([]) ->
    [];
forms(Tokens) ->
    {Head, [Dot | Rest]} = lists:splitwith(fun(Token) -> element(1, Token) /= dot end, Tokens),
    {ok, Form} = erl_parse:parse_form(Head ++ [Dot]),
    [Form | forms(Rest)].

%% Runs the version that was current as old code, and then the new one.
swap({N, Binary}) ->
    code:purge(hot),
    {module, hot} = code:load_binary(hot, "hot", Binary),
    New = {list_to_atom("caller" ++ integer_to_list(N)), hot:get()},
    [?MODULE:Caller(Fun) || {Caller, Fun} <- [put(last, New), New]].

caller0(Fun) -> {Fun(1000000)}.
caller1(Fun) -> {Fun(1000000)}.
caller2(Fun) -> {Fun(1000000)}.
caller3(Fun) -> {Fun(1000000)}.
caller4(Fun) -> {Fun(1000000)}.
caller5(Fun) -> {Fun(1000000)}.
