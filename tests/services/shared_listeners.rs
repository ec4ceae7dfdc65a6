//! Listeners with one binding share a log, and each still behaves as a temporary queue does.

use std::sync::Arc;

use fastrand::Rng;
use leveret::{Broker, Error, Exchange, Headers, Listener, Message, Overflow, RecvError};

use crate::support::*;

/// Counts its clones, and panics in place of a clone if its number is 13.
struct Body(u32, Arc<Tally>);

impl Clone for Body {
    fn clone(&self) -> Self {
        assert!(self.0 != 13, "unlucky");
        self.1.add();
        Self(self.0, Arc::clone(&self.1))
    }
}

fn numbers(listener: &mut Listener<Body>) -> Vec<u32> {
    heard(listener).into_iter().map(|body| body.0).collect()
}

fn publish_all(news: &Exchange<u32>, bodies: impl IntoIterator<Item = u32>) {
    bodies.into_iter().for_each(|body| _ = news.publish("", body).unwrap());
}

fn books_of<T: Send>(broker: &Broker, listener: &Listener<T>) -> String {
    terms(broker.queues().into_iter().find(|info| info.name == listener.queue()).unwrap().stats)
}

#[test]
fn a_publish_clones_nothing_and_the_last_listener_to_read_clones_nothing() -> Outcome {
    let (news, clones) = (fanout(&Broker::new(), "news"), Tally::new());
    let mut listeners = [(); 3].map(|()| news.listen("").unwrap());
    for number in 100..400 {
        assert_eq!(news.publish("", Body(number, clones.clone()))?.queued, 3);
    }
    assert_eq!(clones.get(), 0);
    listeners.iter_mut().for_each(|listener| assert!(numbers(listener).into_iter().eq(100..400)));
    assert_eq!((clones.get(), Arc::strong_count(&clones)), (600, 1));
    Ok(())
}

#[test]
fn listeners_that_have_fallen_behind_keep_few_bodies_and_clone_none() -> Outcome {
    let (news, clones) = (fanout(&Broker::new(), "news"), Tally::new());
    let mut listeners = Vec::from_iter((0..100).map(|_| news.listen_latest("", 2).unwrap()));
    (100..1100).for_each(|number| _ = news.publish("", Body(number, clones.clone())));
    assert!(clones.get() == 0 && Arc::strong_count(&clones) <= 7, "{}", Arc::strong_count(&clones));
    assert_eq!((numbers(&mut listeners[0]), listeners[0].missed()), (vec![1098, 1099], 998));
    drop(listeners);
    assert_eq!(Arc::strong_count(&clones), 1);
    Ok(())
}

#[test]
fn a_clone_that_panics_costs_one_listener_one_message_and_is_counted() -> Outcome {
    let (news, clones) = (fanout(&Broker::new(), "news"), Tally::new());
    let (mut first, mut last) = (news.listen("")?, news.listen("")?);
    (12..15).for_each(|number| _ = news.publish("", Body(number, clones.clone())));
    assert_eq!(
        (numbers(&mut first), first.missed(), numbers(&mut last)),
        (vec![12, 14], 1, vec![12, 13, 14])
    );
    Ok(())
}

#[test]
fn the_slowest_listener_holds_publishers_up_and_is_named() -> Outcome {
    let broker = Broker::builder().capacity(64).build()?;
    let news = fanout(&broker, "news");
    let (mut quick, slow) = (news.listen("")?, news.listen("")?);
    publish_all(&news, 0..64);
    assert_eq!(heard(&mut quick).len(), 64);
    let refused = news.try_publish("", 64).unwrap_err();
    assert!(
        matches!(refused.error(), Error::Full { queue, stats, .. } if queue == slow.queue() && stats.ready == 64)
    );

    let publish = Polled::pending(news.publish_async("", 64));
    drop(slow);
    assert_eq!((publish.woken_with()?.queued, heard(&mut quick)), (1, vec![64]));
    Ok(())
}

#[test]
fn one_publish_wakes_every_sleeping_listener_once() -> Outcome {
    let news = fanout(&Broker::new(), "news");
    let mut listeners = Vec::from_iter((0..1500).map(|_| news.listen("").unwrap()));
    for body in 0..2_u32 {
        let waiting =
            Vec::from_iter(listeners.iter_mut().map(|listener| Polled::pending(listener.recv_async())));
        assert!(waiting.iter().all(|recv| recv.wakes() == 0));
        news.publish("", body)?;
        waiting
            .into_iter()
            .for_each(|recv| assert_eq!((recv.wakes(), recv.ready().unwrap().into_body()), (1, body)));
    }
    Ok(())
}

#[test]
fn each_listener_is_listed_explained_and_deleted_by_its_own_name() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let (mut kept, mut deleted) = (news.listen("")?, news.listen("")?);
    let names = [kept.queue().to_owned(), deleted.queue().to_owned()];
    assert_eq!((queue_names(&broker).len(), broker.bindings().len()), (2, 2));
    assert_eq!(broker.explain("news", "", &Headers::new())?.queues, queue_names(&broker));

    let waiting = Polled::pending(deleted.recv_async());
    assert_eq!(broker.delete_queue(&names[1])?, 0);
    assert_eq!(waiting.woken_with().err(), Some(RecvError::QueueDeleted(names[1].as_str().into())));
    assert_eq!(news.publish("", 1_u32)?.queued, 1);
    broker.delete_exchange("news")?;
    assert_eq!((heard(&mut kept), queue_names(&broker)), (vec![1], vec![names[0].clone()]));
    Ok(())
}

#[test]
fn a_listeners_queue_is_purged_and_sent_to_by_name() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let (mut purged, mut other) = (news.listen("")?, news.listen("")?);
    publish_all(&news, 0..300);
    purged.try_recv()?;
    assert_eq!(broker.queue::<u32>(purged.queue()).open()?.purge()?, 299);
    let mut late = news.listen("")?;
    broker.publish("", late.queue(), 7_u32)?;
    publish_all(&news, [300]);

    assert_eq!((heard(&mut purged), heard(&mut late)), (vec![300], vec![7, 300]));
    assert!(heard(&mut other).into_iter().eq(0..=300));
    assert_eq!(books_of(&broker, &purged), "2 acked, 299 purged");
    drop((purged, other, late));
    assert_eq!(queue_names(&broker), [""; 0]);
    Ok(())
}

#[test]
fn a_purge_while_the_log_is_being_split_leaves_no_unread_message() -> Outcome {
    /// Only the split clones this body.
    struct PurgesWhenCloned(Broker, String);
    impl Clone for PurgesWhenCloned {
        fn clone(&self) -> Self {
            self.0.queue::<Self>(&self.1).open().unwrap().purge().unwrap();
            Self(self.0.clone(), self.1.clone())
        }
    }

    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let (mut other, mut purged) = (news.listen("")?, news.listen("")?);
    news.publish("", PurgesWhenCloned(broker.clone(), purged.queue().into()))?;
    broker.queue::<PurgesWhenCloned>(other.queue()).open()?;

    assert_eq!((heard(&mut other).len(), heard(&mut purged).len()), (1, 0));
    assert_eq!(books_of(&broker, &purged), "1 purged");
    Ok(())
}

#[test]
fn wait_idle_waits_until_every_listener_has_read_all() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let (mut first, mut second) = (news.listen("")?, news.listen("")?);
    publish_all(&news, [1, 2]);
    heard(&mut first);
    second.try_recv()?;
    let idle = Polled::pending(broker.wait_idle_async(PATIENCE));
    second.try_recv()?;
    Ok(idle.woken_with()?)
}

/// Each listener has a twin on a temporary queue of its own, and the two must always agree.
#[test]
fn listeners_on_a_log_behave_as_listeners_on_queues_of_their_own() {
    for seed in 0..150 {
        let (mut rng, (broker, clock)) = (Rng::with_seed(seed), on_manual_clock());
        let (news, mut pairs, mut next) =
            (fanout::<u32>(&broker, "news"), Vec::<[Listener<u32>; 2]>::new(), 0..);
        let seen = |message: Message<u32>| (message.routing_key().to_owned(), message.into_body());
        for _ in 0..60 {
            let chosen = rng.usize(..pairs.len().max(1));
            match (rng.u8(..40), pairs.get_mut(chosen)) {
                (0..5, _) => {
                    let (queue, capacity) =
                        (broker.temporary_queue().bind(&news, ""), rng.choice([0, 0, 1, 7, 200]).unwrap());
                    let (shared, queue) = match capacity {
                        0 => (news.listen(""), queue),
                        _ => (
                            news.listen_latest("", capacity),
                            queue.capacity(capacity).overflow(Overflow::DropOldest),
                        ),
                    };
                    pairs.push([shared.unwrap(), queue.declare().unwrap().listen().unwrap()]);
                }
                (5..7, Some(_)) => drop(pairs.swap_remove(chosen)),
                (7..13, _) => {
                    let count = rng.usize(..150);
                    let receipt =
                        news.publish_batch(next.by_ref().take(count).map(|body| ("batch", body))).unwrap();
                    assert_eq!(receipt.queued, 2 * pairs.len() * count);
                }
                (13..20, _) => (0..rng.usize(..150)).for_each(|_| {
                    let receipt =
                        news.publish(["a", "a", "b"][rng.usize(..3)], next.next().unwrap()).unwrap();
                    assert_eq!(receipt.queued, 2 * pairs.len());
                }),
                (20, _) if seed % 2 == 0 => {
                    _ = news
                        .message("", next.next().unwrap())
                        .ttl(secs(2))
                        .delay(secs(rng.u64(..2)))
                        .publish()
                }
                (21..23, _) => clock.advance(secs(1)),
                (23..30, Some([shared, own])) => (0..rng.usize(..100)).for_each(|_| {
                    assert_eq!(shared.try_recv().map(seen), own.try_recv().map(seen), "seed {seed}");
                }),
                (30..35, Some(pair)) => {
                    let max = rng.usize(..300);
                    let take = |listener: &mut Listener<u32>| {
                        listener
                            .recv_batch_timeout(max, secs(0))
                            .map(|batch| Vec::from_iter(batch.into_iter().map(seen)))
                    };
                    let [shared, own] = pair.each_mut().map(take);
                    assert_eq!(shared, own, "seed {seed}");
                }
                (_, Some(pair)) => {
                    let [shared, own] =
                        pair.each_ref().map(|listener| (books_of(&broker, listener), listener.missed()));
                    assert_eq!(shared, own, "seed {seed}");
                }
                (_, None) => {}
            }
        }
        broker.close();
        clock.advance(secs(9));
        for [shared, own] in pairs {
            assert!(shared.into_iter().map(seen).eq(own.into_iter().map(seen)), "seed {seed}");
        }
    }
}

#[test]
fn what_a_listener_had_missed_before_its_log_was_split_is_in_the_events() -> Outcome {
    let broker = on_manual_clock().0;
    let (news, events) = (fanout(&broker, "news"), broker.events());
    let mut lagging = news.listen_latest("", 1)?;
    publish_all(&news, 0..1000);
    news.message("", 1000).delay(secs(1)).publish()?;
    assert_eq!((heard(&mut lagging), lagging.missed()), (vec![999], 999));
    let dropped = |event| if let leveret::Event::Dropped { count, .. } = event { count } else { 0 };
    assert_eq!(events.try_iter().map(dropped).reduce(|sum, count| sum + count), Some(999));
    Ok(())
}
