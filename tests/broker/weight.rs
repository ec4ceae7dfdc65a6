//! Bounding a queue by what its messages weigh.

use leveret::{Broker, Error, Overflow, Queue};

use crate::support::*;

/// Each body is its own weight.
fn scale(broker: &Broker, limit: usize, overflow: Overflow) -> Queue<usize> {
    broker.queue("scale").max_weight(limit, |weight| *weight).overflow(overflow).declare().unwrap()
}

#[test]
fn a_message_waits_for_weight_unless_it_could_never_fit() -> Outcome {
    let uploads = Broker::new().queue("uploads").max_weight(1 << 20, Vec::<u8>::len).declare()?;
    fill(&uploads, [vec![1; 400 << 10], vec![2; 400 << 10]]);
    let third = Polled::pending(uploads.send_async(vec![3; 400 << 10]));

    let (error, body) = at_once(uploads.send_async(vec![4; 2 << 20])).unwrap_err().into_parts();
    assert!(matches!(error, Error::TooHeavy { weight: 0x20_0000, max_weight: 0x10_0000, .. }));
    assert_eq!(body.len(), 2 << 20);

    uploads.try_recv()?.ack();
    third.woken_with()?;
    assert_eq!((uploads.stats().weight, uploads.stats().max_weight), (800 << 10, Some(1 << 20)));
    Ok(())
}

#[test]
fn the_limit_itself_fits() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::Block);
    fill(&queue, [10, 0]);
    assert!(queue.try_send(1).is_err());
    assert_eq!(drain(&queue), [10, 0]);
    for weight in [4, 3, 3] {
        queue.try_send(weight)?;
    }
    assert!(queue.try_send(1).is_err());
    Ok(())
}

#[test]
fn light_messages_do_not_overtake_a_heavy_one_that_waits() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::Block);
    fill(&queue, [4, 4]);
    let heavy = Polled::pending(queue.send_async(9));
    let light = Polled::pending(queue.send_async(1));

    queue.try_recv()?.ack();
    assert_eq!((heavy.wakes(), light.wakes()), (0, 0));
    queue.try_recv()?.ack();
    assert!(queue.try_send(1).is_err(), "the weight is set aside for those that were woken");
    heavy.woken_with()?;
    light.woken_with()?;
    assert_eq!(drain(&queue), [9, 1]);
    queue.try_send(10)?;
    Ok(())
}

#[test]
fn only_as_many_publishers_are_woken_as_fit() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::Block);
    queue.send(10)?;
    let publishes = [5, 4, 2].map(|weight| Polled::pending(queue.send_async(weight)));
    queue.purge()?;
    assert_eq!(publishes.each_ref().map(Polled::wakes), [1, 1, 0]);

    let [five, four, two] = publishes;
    drop(four);
    two.woken_with()?;
    assert!(queue.try_send(4).is_err());
    queue.try_send(3)?;
    five.woken_with()?;
    assert_eq!(queue.stats().weight, 10);
    Ok(())
}

#[test]
fn a_heavy_publisher_that_gives_up_lets_the_next_through() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::Block);
    queue.send(5)?;
    let [heavy, light] = [9, 1].map(|weight| Polled::pending(queue.send_async(weight)));
    drop(heavy);
    light.woken_with()?;
    assert_eq!(drain(&queue), [5, 1]);
    Ok(())
}

#[test]
fn weight_counts_ready_delayed_and_parked_messages() -> Outcome {
    let queue = scale(&on_manual_clock().0, 100, Overflow::Block);
    fill(&queue, [2, 3, 5, 7, 11]);
    let [parked, also_parked, delayed, unsettled] = take(&queue);
    assert_eq!(queue.stats().weight, 11);
    parked.reject();
    also_parked.reject();
    delayed.retry();
    assert_eq!(queue.stats().weight, 21);
    unsettled.requeue();
    assert_eq!((queue.replay_parked(), queue.stats().weight), (2, 28));

    queue.try_recv()?.reject();
    assert_eq!((queue.take_parked().len(), queue.stats().weight), (1, 21));
    assert_eq!((queue.purge()?, queue.stats().weight), (4, 0));
    Ok(())
}

#[test]
fn drop_oldest_evicts_as_many_as_the_weight_needs() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::DropOldest);
    fill(&queue, [3, 2, 4, 1]);
    queue.try_recv()?.reject();
    queue.send(5)?;
    assert_eq!((books(&queue), queue.stats().weight), ("3 ready, 2 dropped".into(), 10));
    assert!(matches!(queue.send(11).unwrap_err().error(), Error::TooHeavy { .. }));
    assert_eq!(drain(&queue), [4, 1, 5]);
    Ok(())
}

#[test]
fn drop_newest_drops_what_would_weigh_too_much() -> Outcome {
    let queue = scale(&Broker::new(), 10, Overflow::DropNewest);
    assert_eq!([6, 5, 4].map(|weight| copies(queue.send(weight).unwrap())), [(1, 0), (0, 1), (1, 0)]);
    assert_eq!(drain(&queue), [6, 4]);
    Ok(())
}

#[test]
fn huge_weights_do_not_overflow() -> Outcome {
    let queue = scale(&Broker::new(), usize::MAX, Overflow::Block);
    queue.send(usize::MAX)?;
    assert!(queue.try_send(1).is_err());
    let first = queue.try_recv()?;
    queue.try_send(usize::MAX)?;
    first.requeue();
    assert_eq!((books(&queue), queue.stats().weight), ("2 ready".into(), usize::MAX));
    Ok(())
}
