//! Requests: who answers, when the caller gives up, and what is left in the queues.

use std::time::Duration;

use leveret::{Broker, Error, ExchangeKind, Failure, Overflow, Queue, Request, RequestError};

use crate::support::*;

type Ask = Request<u32, u32>;

const FOREVER: Duration = Duration::MAX;

fn ask(queue: &Queue<Ask>, question: u32) -> Polled<'_, Result<u32, RequestError<u32>>> {
    Polled::pending(queue.request_async(question, FOREVER))
}

/// How many requests the queue has withdrawn, and how many it holds. It checks that the books balance.
#[track_caller]
fn withdrawn_and_held<T: Send + 'static>(queue: &Queue<T>) -> (u64, usize) {
    let stats = queue.stats();
    let gone = stats.acked + stats.discarded + stats.expired + stats.dropped + stats.purged;
    assert_eq!(stats.accepted, gone + stats.withdrawn + stats.held() as u64, "{stats:?}");
    (stats.withdrawn, stats.held())
}

#[test]
fn each_caller_gets_its_own_answer() -> Outcome {
    /// Neither the question nor the answer has to be `Clone` or `Sync`.
    struct Number(std::cell::Cell<u32>);
    let doubles = Broker::new().queue::<Request<Number, Number>>("doubles").capacity(2).declare()?;
    let _workers = doubles.handle(2, |request| {
        request.body().reply(Number((request.body().question().0.get() * 2).into()));
        Ok::<_, Failure>(())
    })?;
    let caller = |first: u32| {
        let doubles = doubles.clone();
        let double = move |n: u32| doubles.request(Number(n.into()), PATIENCE).unwrap().0.get();
        background(move || (first..first + 500).all(|n| double(n) == 2 * n))
    };
    assert!([0, 1000, 2000, 3000].map(caller).into_iter().all(Background::finish));
    Ok(())
}

#[tokio::test]
async fn tasks_can_ask_and_answer() -> Outcome {
    let squares = Broker::new().queue::<Ask>("squares").declare()?;
    let handlers = squares.handle_async(4, async |request| {
        tokio::task::yield_now().await;
        request.body().reply(request.body().question().pow(2));
        Ok::<_, Failure>(())
    })?;
    tokio::spawn(handlers.run());
    assert_eq!(tokio::spawn(async move { squares.request_async(12, PATIENCE).await }).await??, 144);
    Ok(())
}

#[test]
fn a_listener_can_reply_after_receiving() -> Outcome {
    let queue = Broker::new().queue::<Ask>("asks").declare()?;
    let mut asking = ask(&queue, 1);
    let request = queue.listen()?.try_recv()?.into_body();
    asking.still_pending();
    request.reply(2);
    request.reply(3);
    assert_eq!(asking.woken_with()?, 2);
    Ok(())
}

#[test]
fn the_caller_hears_at_once_when_nobody_can_answer_any_more() -> Outcome {
    type End = fn(&Broker, &Queue<Ask>);
    let fails_twice: End = |_, queue| {
        for error in ["first", "second"] {
            queue.try_recv().unwrap().with_error(error).requeue();
        }
    };
    let rejects_batch: End =
        |_, queue| queue.subscribe().unwrap().recv_batch(9).unwrap().with_error("bad").reject();
    let ends: [(End, Option<&str>, &str); 7] = [
        (|_, queue| queue.try_recv().unwrap().ack(), None, "1 acked"),
        (|_, queue| queue.try_recv().unwrap().with_error("bad").reject(), Some("bad"), "1 discarded"),
        (|_, queue| queue.try_recv().unwrap().with_error("bad").discard(), Some("bad"), "1 discarded"),
        (|_, queue| _ = queue.purge(), None, "1 purged"),
        (|broker, _| _ = broker.delete_queue("asks"), None, "1 purged"),
        (rejects_batch, Some("bad"), "1 discarded"),
        (fails_twice, Some("second"), "1 discarded"),
    ];
    for (end, last_error, expected) in ends {
        let broker = Broker::new();
        let dead = broker.queue::<Ask>("dead").declare()?;
        let queue = broker.queue("asks").max_attempts(2).dead_letter("").dead_letter_key("dead").declare()?;
        let asking = ask(&queue, 1);
        end(&broker, &queue);
        let error = asking.woken_with().unwrap_err();
        assert!(matches!(error.error(), Error::Unanswered { .. }), "{error}");
        assert_eq!(
            (error.last_error(), books(&queue).as_str(), books(&dead).as_str()),
            (last_error, expected, "")
        );
    }
    Ok(())
}

#[test]
fn a_request_that_expires_or_is_pushed_out_fails_at_once() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let dead = broker.queue::<Ask>("dead").declare()?;
    let queue = broker.queue("asks").ttl(secs(5)).capacity(1).overflow(Overflow::DropOldest);
    let queue = queue.dead_letter("").dead_letter_key("dead").declare()?;
    let (first, second) = (ask(&queue, 1), ask(&queue, 2));
    assert!(first.woken_with().is_err());
    clock.advance(secs(5));
    assert!(second.woken_with().is_err());
    assert_eq!((books(&queue).as_str(), books(&dead).as_str()), ("1 expired, 1 dropped", ""));

    let closed = broker.queue::<Ask>("closed").capacity(1).overflow(Overflow::DropNewest).declare()?;
    let _first = ask(&closed, 1);
    assert!(matches!(closed.request(2, FOREVER).unwrap_err().error(), Error::Unanswered { .. }));
    Ok(())
}

#[test]
fn a_timeout_tells_the_last_failure_and_withdraws_the_retry() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let queue = broker.queue::<Ask>("prices").declare()?;
    let asking = Polled::pending(queue.request_async(1, secs(50)));
    queue.try_recv()?.with_error("no database").retry_after(secs(60));
    clock.advance(secs(50));
    assert_eq!(
        asking.woken_with().unwrap_err().to_string(),
        r#"queue "prices" did not answer the request within 50s; it last failed with: no database"#
    );
    assert_eq!(withdrawn_and_held(&queue), (1, 0));
    Ok(())
}

#[test]
fn a_request_whose_caller_has_gone_frees_its_room_and_is_not_delivered() -> Outcome {
    let queue = Broker::new().queue::<Ask>("asks").capacity(3).declare()?;
    let [_first, second, _third, mut blocked] = [1, 2, 3, 4].map(|question| ask(&queue, question));
    drop(second);
    assert!(blocked.wakes() > 0);
    blocked.still_pending();
    assert_eq!(withdrawn_and_held(&queue), (1, 3));
    assert_eq!(drain(&queue).iter().map(|request| *request.question()).collect::<Vec<_>>(), [1, 3, 4]);
    Ok(())
}

#[test]
fn a_request_in_hand_does_not_come_back_once_its_caller_has_gone() -> Outcome {
    let queue = Broker::new().queue::<Ask>("asks").ordered_by(|_| 0).declare()?;
    let first = ask(&queue, 1);
    let delivery = queue.try_recv()?;
    // The second request takes over the first one's slot in the queue.
    let _second = ask(&queue, 2);
    assert!(delivery.body().is_awaited());
    drop(first);
    assert!(!delivery.body().is_awaited());
    delivery.retry();
    assert_eq!(withdrawn_and_held(&queue), (1, 1));
    assert_eq!(*queue.try_recv()?.ack_into_body().question(), 2);
    Ok(())
}

#[test]
fn on_an_exchange_the_first_reply_wins_and_the_rest_are_withdrawn() -> Outcome {
    let broker = Broker::new();
    let asks = fanout::<Ask>(&broker, "asks");
    let [fails, answers, sleeps] =
        ["fails", "answers", "sleeps"].map(|name| broker.queue(name).bind(&asks, "").declare().unwrap());
    for round in 1..=10 {
        let mut asking = Polled::pending(asks.request_async("", 1, FOREVER));
        fails.try_recv()?.reject();
        asking.still_pending();
        answers.try_recv()?.ack_into_body().reply(round);
        assert_eq!(asking.woken_with()?, round);
        assert_eq!(withdrawn_and_held(&sleeps), (round.into(), 0));
    }

    let asking = Polled::pending(asks.request_async("", 1, FOREVER));
    fails.try_recv()?.with_error("bad").reject();
    [answers, sleeps].iter().for_each(|queue| _ = drain(queue));
    assert_eq!(asking.woken_with().unwrap_err().last_error(), Some("bad"));
    Ok(())
}

#[test]
fn a_request_that_is_not_published_hands_its_question_back() -> Outcome {
    let broker = Broker::new();
    let asks = broker.exchange::<Ask>("asks").declare(ExchangeKind::Direct)?;
    let unroutable = asks.request("nobody", 7, FOREVER).unwrap_err();
    assert!(matches!(unroutable.error(), Error::Unroutable { .. }));
    assert_eq!(unroutable.into_question(), Some(7));

    let queue = broker.queue::<Ask>("queue").capacity(1).declare()?;
    let _first = ask(&queue, 1);
    let full = queue.request(8, ms(1)).unwrap_err();
    assert!(matches!(full.error(), Error::Full { .. }));
    assert_eq!(full.into_question(), Some(8));
    Ok(())
}

#[test]
fn a_timeout_still_fires_after_a_shutdown() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let queue = broker.queue::<Ask>("asks").declare()?;
        let asking = background({
            let queue = queue.clone();
            move || smol::block_on(queue.request_async(1, ms(200)))
        });
        until(|| queue.stats().accepted == 1);
        broker.shutdown(ms(0));
        assert!(matches!(asking.finish().unwrap_err().error(), Error::RequestTimeout { .. }));
        Ok(())
    })
}
