//! Managing jobs: dates, cancelling, pausing, looking at what is parked, and redriving.

use leveret::{Broker, DeathReason, Error, Message, RecvError};

use crate::log::{logged, logging};
use crate::support::*;

#[test]
fn a_message_is_due_at_its_date() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.message("later").at(clock.date() + secs(100)).publish()?;
    jobs.message("overdue").at(clock.date() - secs(100)).publish()?;
    clock.advance(secs(100) - TICK);
    assert_eq!(drain(&jobs), ["overdue"]);
    clock.advance(TICK);
    assert_eq!(drain(&jobs), ["later"]);
    Ok(())
}

#[test]
fn a_date_follows_a_corrected_clock_within_a_minute_and_a_delay_does_not() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let (jobs, hour) = (broker.queue("jobs").ttl(secs(600)).declare()?, secs(3600));
    jobs.message("in an hour").at(clock.date() + hour).publish()?;
    jobs.message("in three hours").at(clock.date() + 3 * hour).publish()?;
    jobs.message("after an hour").delay(hour).publish()?;
    clock.set_date(clock.date() + 2 * hour);
    clock.advance(secs(60));
    assert_eq!(drain(&jobs), ["in an hour"]);

    clock.set_date(clock.date() - hour);
    clock.advance(secs(60));
    clock.advance(hour - secs(120));
    assert_eq!(drain(&jobs), ["after an hour"]);
    clock.advance(hour);
    assert_eq!(drain(&jobs), ["in three hours"]);
    Ok(())
}

#[test]
fn a_date_that_is_given_while_the_clock_is_wrong_holds_once_the_clock_is_right_again() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let (jobs, hour, start) = (broker.queue("jobs").declare()?, secs(3600), clock.date());
    jobs.message("tomorrow").at(start + 24 * hour).publish()?;
    clock.set_date(start + 2 * hour);
    jobs.message("in three hours").at(start + 3 * hour).publish()?;
    clock.set_date(start);
    clock.advance(secs(60));
    clock.advance(2 * hour);
    assert_eq!(drain(&jobs), [""; 0]);
    clock.advance(hour);
    assert_eq!(drain(&jobs), ["in three hours"]);
    Ok(())
}

#[test]
fn cancel_takes_out_the_ready_delayed_and_parked_messages_with_an_id() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").declare()?;
    for (body, id) in [(1, "a"), (2, "a"), (3, "b"), (4, "a")] {
        jobs.message(body).id(id).publish()?;
    }
    jobs.message(5).id("a").delay(secs(1)).publish()?;
    let [parked, _unsettled] = take(&jobs);
    parked.reject();
    assert_eq!(Vec::from_iter(jobs.cancel("a")?.into_iter().map(Message::into_body)), [1, 4, 5]);
    assert_eq!(books(&jobs), "1 ready, 1 unsettled, 3 cancelled");
    Ok(())
}

#[test]
fn peeking_shows_the_oldest_parked_messages_and_leaves_them() -> Outcome {
    let jobs = Broker::new().queue("jobs").declare()?;
    for id in ["a", "b", "c"] {
        jobs.message(()).id(id).publish()?;
        jobs.try_recv()?.with_error(id).reject();
    }
    let peeked = jobs.peek_parked(2);
    let seen =
        peeked.iter().map(|message| (message.id(), message.last_error(), message.parking().unwrap().reason));
    assert!(seen.eq(["a", "b"].map(|id| (Some(id), Some(id), DeathReason::Rejected))));
    assert_eq!(books(&jobs), "3 parked");
    Ok(())
}

#[test]
fn a_paused_queue_hands_out_nothing_until_it_is_resumed_or_closed() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    let mut consumer = jobs.listen()?;
    fill(&jobs, [1, 2, 3]);
    consumer.try_recv()?;
    jobs.pause();
    let mut waiting = Polled::pending(consumer.recv_async());
    jobs.send(4)?;
    waiting.still_pending();
    jobs.resume();
    assert_eq!(waiting.woken_with()?.into_body(), 2);

    jobs.pause();
    assert_eq!((consumer.try_recv().err(), jobs.stats().paused), (Some(RecvError::Empty), true));
    broker.close();
    assert_eq!(heard(&mut consumer), [3, 4]);
    Ok(())
}

#[test]
fn redrive_sends_each_letter_back_to_where_it_died_and_leaves_those_with_no_origin() -> Outcome {
    let broker = Broker::new();
    let failed = broker.queue("failed").declare()?;
    let origins = ["a", "b", "gone", "retyped"]
        .map(|name| broker.queue(name).dead_letter_to(&failed).declare().unwrap());
    for (origin, body) in origins.iter().zip(1_u32..) {
        origin.send(body)?;
        origin.try_recv()?.reject();
    }
    failed.send(5)?;
    broker.delete_queue("gone")?;
    broker.delete_queue("retyped")?;
    broker.queue::<String>("retyped").declare()?;

    assert_eq!(failed.redrive(), 2);
    assert_eq!((origins[0].try_recv()?.attempt(), drain(&origins[1])), (1, vec![2]));
    assert_eq!((books(&failed).as_str(), drain(&failed)), ("3 ready, 2 redriven", vec![3, 4, 5]));
    Ok(())
}

#[test]
fn a_dead_letter_queue_must_be_a_live_queue_of_the_same_broker() -> Outcome {
    let (broker, failed) = (Broker::new(), queue_of([1]));
    assert!(matches!(broker.queue("jobs").dead_letter_to(&failed).declare(), Err(Error::OtherBroker(_))));
    let failed = broker.queue::<u32>("failed").declare()?;
    broker.delete_queue("failed")?;
    assert!(matches!(broker.queue("jobs").dead_letter_to(&failed).declare(), Err(Error::Deleted(_))));
    Ok(())
}

#[test]
fn naming_a_queue_as_the_dead_letter_exchange_warns_whichever_is_declared_first() -> Outcome {
    let (broker, _) = logging();
    broker.queue::<u32>("early source").dead_letter("failures").declare()?;
    assert_eq!(logged("early source"), [""; 0]);
    broker.queue::<u32>("failures").declare()?;
    broker.queue::<u32>("late source").dead_letter("failures").declare()?;
    for source in ["early source", "late source"] {
        assert!(
            matches!(&logged(source)[..], [line] if line.contains("\"failures\" is a queue") && line.contains("dead_letter_to"))
        );
    }
    fanout::<u32>(&broker, "failures");
    broker.queue::<u32>("sound source").dead_letter("failures").declare()?;
    assert_eq!(logged("sound source"), [""; 0]);
    Ok(())
}

#[test]
fn an_ordering_key_may_be_borrowed_from_the_body() -> Outcome {
    let edits = Broker::new().queue("edits").ordered_by_ref(|edit: &String| &edit[..1]).declare()?;
    fill(&edits, ["a1", "a2", "b1"].map(String::from));
    assert_eq!(take(&edits).map(|edit| edit.ack_into_body()), ["a1", "b1"]);
    Ok(())
}

#[test]
fn errors_name_a_pause_as_their_cause() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    jobs.pause();
    jobs.send(1)?;

    let full = jobs.try_send(2).unwrap_err().to_string();
    assert!(full.ends_with("the queue is paused: call `resume`, or raise the capacity"), "{full}");
    let busy = broker.wait_idle(secs(0)).unwrap_err().to_string();
    assert!(busy.ends_with("the queue is paused: call `resume`"), "{busy}");
    Ok(())
}

#[test]
fn a_redrive_that_moves_nothing_evicts_nothing() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue("failed").capacity(1).overflow(leveret::Overflow::DropOldest).declare()?;
    let jobs = broker.queue("jobs").capacity(1).dead_letter_to(&failed).declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.reject();
    jobs.send(2)?;
    failed.message(3).delay(secs(1)).publish()?;
    clock.advance(secs(1));
    assert_eq!((failed.redrive(), drain(&failed)), (0, vec![1, 3]));
    Ok(())
}
