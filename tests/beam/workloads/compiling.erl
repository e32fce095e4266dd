%% A real job: the Erlang compiler at work. `calls` then lists what each of its functions can call.
-module(compiling).
-export([main/1, calls/1]).

main([Milliseconds | Files]) ->
    Compile = fun() -> [{ok, _, _} = compile:file(File, [binary]) || File <- Files] end,
    %% Loads the compiler, which on a slow machine would take most of the time.
    Compile(),
    work:for_cpu_ms(list_to_integer(Milliseconds), Compile).

%% Prints "CALLER body|tail CALLEE", separated by tabs. The callee of a fun or an apply is "any".
calls(Modules) ->
    ok = io:setopts([{encoding, unicode}]),
    [io:put_chars(module_calls(list_to_atom(Module))) || Module <- Modules].

module_calls(Module) ->
    {_, Binary, _} = code:get_object_code(Module),
    [[name({Module, Name, Arity}), $\t, atom_to_list(Kind), $\t, name(Callee), $\n]
     || {function, Name, Arity, _, Code} <- element(6, beam_disasm:file(Binary)),
        {Kind, Callee} <- lists:usort([{defined, any} | calls_in(Code)])].

calls_in([{call, _, Callee} | Rest]) -> [{body, Callee} | calls_in(Rest)];
calls_in([{call_only, _, Callee} | Rest]) -> [{tail, Callee} | calls_in(Rest)];
calls_in([{call_last, _, Callee, _} | Rest]) -> [{tail, Callee} | calls_in(Rest)];
calls_in([{call_ext, _, Callee} | Rest]) -> [{body, Callee} | calls_in(Rest)];
calls_in([{call_ext_only, _, Callee} | Rest]) -> tail_call(Callee) ++ calls_in(Rest);
calls_in([{call_ext_last, _, Callee, _} | Rest]) -> tail_call(Callee) ++ calls_in(Rest);
calls_in([{apply, _} | Rest]) -> [{body, any} | calls_in(Rest)];
calls_in([{apply_last, _, _} | Rest]) -> [{tail, any} | calls_in(Rest)];
calls_in([Call | Rest]) when element(1, Call) == call_fun; element(1, Call) == call_fun2 ->
    case Rest of
        [{deallocate, _}, return | _] -> [{tail, any} | calls_in(Rest)];
        _ -> [{body, any} | calls_in(Rest)]
    end;
calls_in([_ | Rest]) -> calls_in(Rest);
calls_in([]) -> [].

%% The JIT calls most BIFs and then returns, so their callers keep their frames.
tail_call({extfunc, M, F, A} = Callee) ->
    [{tail, Callee} | [{body, Callee} || erlang:is_builtin(M, F, A), F /= apply]].

name({extfunc, erlang, apply, _}) -> "any";
name({extfunc, erlang, call_on_load_function, 1}) -> "any";
name({extfunc, M, F, A}) -> name({M, F, A});
name({M, F, A}) -> [atom_to_list(M), $:, atom_to_list(F), $/, integer_to_list(A)];
name(any) -> "any".
