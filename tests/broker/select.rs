//! `ready()`, for crossbeam's `select!`.

use crossbeam_channel::select;
use leveret::{Broker, RecvError};

use crate::support::*;

#[test]
fn one_thread_serves_queues_of_two_types_until_they_close() -> Outcome {
    let broker = Broker::new();
    let (numbers, words) = (broker.queue("numbers").declare()?, fanout(&broker, "words"));
    let (mut number, mut word) = (numbers.subscribe()?, words.listen("")?);
    let publisher = background(move || {
        for index in 0..500 {
            numbers.send(index).unwrap();
            words.publish("", index.to_string()).unwrap();
        }
    });
    let (numbers_ready, words_ready) = (number.ready(), word.ready());
    let (mut numbers, mut words) = (Vec::new(), Vec::new());
    while numbers.len() + words.len() < 1000 {
        select! {
            recv(numbers_ready) -> _ => numbers.extend(number.try_recv().map(|each| each.ack_into_body())),
            recv(words_ready) -> _ => words.extend(word.try_recv().map(|each| each.into_body())),
            default(PATIENCE) => panic!("a wake-up was lost"),
        }
    }
    publisher.finish();
    assert!(numbers.into_iter().eq(0..500) && words.into_iter().eq((0..500).map(|index| index.to_string())));

    broker.close();
    for _ in 0..2 {
        assert_eq!((numbers_ready.try_recv(), number.try_recv().unwrap_err()), (Ok(()), RecvError::Closed));
    }
    Ok(())
}

#[test]
fn it_fires_once_for_each_message_and_then_falls_silent() -> Outcome {
    let broker = Broker::new();
    for queue in [broker.queue("named").declare()?, broker.temporary_queue().declare()?] {
        let mut listener = queue.listen()?;
        queue.send(0)?;
        let ready = listener.ready();
        fill(&queue, [1, 2]);
        for body in 0..3 {
            assert_eq!((ready.try_recv(), listener.try_recv()?.into_body()), (Ok(()), body));
        }
        assert!(ready.is_empty());
        queue.send(3)?;
        assert_eq!(ready.len(), 1);
    }
    Ok(())
}

#[test]
fn a_signal_that_proves_wrong_is_withdrawn_and_the_next_still_comes() -> Outcome {
    let jobs = queue_of([]);
    let mut consumer = jobs.subscribe()?;
    let ready = consumer.ready();
    jobs.send(1)?;
    jobs.try_recv()?.ack();
    assert_eq!((consumer.try_recv().unwrap_err(), ready.len()), (RecvError::Empty, 0));
    jobs.send(2)?;
    assert_eq!(ready.len(), 1);
    Ok(())
}

#[test]
fn a_signal_that_nobody_watches_does_not_keep_a_message_from_others() -> Outcome {
    let jobs = queue_of([]);
    let (mut distracted, mut attentive) = (jobs.subscribe()?, jobs.subscribe()?);
    let _ready = distracted.ready();
    let receive = Polled::pending(attentive.recv_async());
    jobs.send(1)?;
    assert_eq!(receive.woken_with()?.ack_into_body(), 1);
    Ok(())
}

#[test]
fn it_stays_silent_at_the_prefetch_limit() -> Outcome {
    let jobs = queue_of([]);
    let mut consumer = jobs.subscribe()?;
    let ready = consumer.ready();
    let mut consumer = consumer.prefetch(1);
    fill(&jobs, [1, 2]);
    ready.try_recv()?;
    let held = consumer.try_recv()?;
    assert!(ready.is_empty());
    held.ack();
    assert_eq!(ready.len(), 1);
    Ok(())
}

#[test]
fn it_disconnects_with_its_consumer() -> Outcome {
    let jobs = queue_of::<u8>([]);
    let ready = jobs.subscribe()?.ready();
    assert_eq!(ready.try_recv(), Err(crossbeam_channel::TryRecvError::Disconnected));
    Ok(())
}

#[test]
fn a_listeners_signal_is_withdrawn_too() -> Outcome {
    let jobs = queue_of([1]);
    let mut listener = jobs.listen()?;
    let ready = listener.ready();
    jobs.purge()?;
    assert_eq!((listener.try_recv().unwrap_err(), ready.len()), (RecvError::Empty, 0));
    Ok(())
}

#[test]
fn setting_a_prefetch_limit_is_no_signal() -> Outcome {
    let jobs = queue_of::<u8>([]);
    let mut consumer = jobs.subscribe()?;
    let ready = consumer.ready();
    let _consumer = consumer.prefetch(1);
    assert!(ready.is_empty());
    Ok(())
}
