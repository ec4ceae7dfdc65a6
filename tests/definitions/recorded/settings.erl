%% For `rabbitmqctl eval`: what each virtual host in `Input` has. The settings come from the running
%% queues, since the management API shows arguments and policies but not which of them won.
Name = fun({resource, _, _, N}) -> N; (undefined) -> undefined end,
Settings = fun
    (rabbit_classic_queue, Pid) ->
        %% Positions in the records `gs2_state` and `q` of rabbit_amqqueue_process, as of 4.2.
        State = element(4, sys:get_state(Pid)),
        [Backing, Ttl, Exchange, Key, Length, Overflow] =
            [element(Position, State) || Position <- [6, 14, 18, 19, 20, 22]],
        Priority = case Backing of {state, _, _, Max} -> Max; _ -> undefined end,
        [classic, Length, Overflow, Ttl, Name(Exchange), Key, undefined, Priority];
    (rabbit_quorum_queue, Pid) ->
        {ok, #{machine := #{config := Config}}, _} = ra:member_overview(Pid),
        #{max_length := Length, msg_ttl := Ttl, delivery_limit := Limit} = Config,
        Overflow = case Config of
            #{overflow_strategy := drop_head} -> 'drop-head';
            #{overflow_strategy := reject_publish} -> 'reject-publish'
        end,
        [Exchange, Key | _] = case Config of
            #{dead_letter_handler := {at_most_once, {_, _, Target}}} -> Target;
            #{dead_letter_handler := undefined} -> [undefined, undefined]
        end,
        [quorum, Length, Overflow, Ttl, Name(Exchange), Key, Limit, undefined];
    (rabbit_stream_queue, _) ->
        [stream | lists:duplicate(7, undefined)]
end,
Null = fun(undefined) -> null; (Value) -> Value end,
Queue = fun(Q) ->
    Flags = [amqqueue:is_durable(Q), amqqueue:is_auto_delete(Q)],
    {Name(amqqueue:get_name(Q)), lists:map(Null, Flags ++ Settings(amqqueue:get_type(Q), amqqueue:get_pid(Q)))}
end,
Alternate = fun(X) -> rabbit_policy:get_arg(<<"alternate-exchange">>, <<"alternate-exchange">>, X) end,
[#{queues => maps:from_list(lists:map(Queue, rabbit_amqqueue:list(Vhost))),
   alternates => maps:from_list([{N, Null(Alternate(X))} || X <- rabbit_exchange:list(Vhost),
                                 N <- [Name(element(2, X))], N =/= <<>>, string:prefix(N, "amq.") =:= nomatch])}
 || Vhost <- Input]
