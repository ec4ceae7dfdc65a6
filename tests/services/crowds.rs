//! A call costs what it touches: counts of clones and wake-ups under crowds and backlogs.

use futures_util::StreamExt;
use leveret::{Broker, Error};

use crate::support::*;

struct Cloned(std::sync::Arc<Tally>);

impl Clone for Cloned {
    fn clone(&self) -> Self {
        self.0.add();
        Self(self.0.clone())
    }
}

#[test]
fn a_change_to_one_exchange_wakes_no_publisher_that_waits_at_another() -> Outcome {
    let broker = Broker::new();
    let (busy, other) = (fanout(&broker, "busy"), fanout::<u32>(&broker, "other"));
    broker.queue("full").capacity(1).bind(&busy, "").declare()?.send(0)?;
    let waiting = Vec::from_iter((0..100).map(|body| Polled::pending(busy.publish_async("", body))));
    drop(other.listen("")?);
    broker.queue("passing").bind(&other, "").declare()?;
    broker.delete_queue("passing")?;
    assert!(waiting.iter().all(|publish| publish.wakes() == 0));
    Ok(())
}

#[test]
fn try_publish_clones_nothing_for_a_fanout_with_a_full_queue() -> Outcome {
    for has_priorities in [false, true] {
        let (broker, clones) = (Broker::new(), Tally::new());
        let news = fanout(&broker, "news");
        (0..100)
            .try_for_each(|number| broker.queue(number.to_string()).bind(&news, "").declare().map(drop))?;
        let full = broker.queue("full").capacity(1).bind(&news, "");
        let full = if has_priorities { full.max_priority(1) } else { full }.declare()?;
        fill(&full, [Cloned(clones.clone())]);
        let refused = news.try_publish("", Cloned(clones.clone())).unwrap_err();
        assert!(matches!(refused.error(), Error::Full { .. }) && clones.get() == 0);
    }
    Ok(())
}

#[test]
fn a_body_is_cloned_once_for_each_queue_however_often_its_publish_waits() -> Outcome {
    let (broker, clones) = (Broker::new(), Tally::new());
    let news = fanout(&broker, "news");
    let queues =
        ["a", "b", "c"].map(|name| broker.queue(name).capacity(1).bind(&news, "").declare().unwrap());
    queues.iter().for_each(|queue| fill(queue, [Cloned(clones.clone())]));
    let mut publish = Polled::pending(news.publish_async("", Cloned(clones.clone())));
    for queue in &queues {
        publish.still_pending();
        queue.try_recv()?.ack();
    }
    assert_eq!((publish.woken_with()?.queued, clones.get()), (3, 2));
    Ok(())
}

#[test]
fn publishers_that_give_up_wake_no_other_and_keep_the_others_in_line() -> Outcome {
    let jobs = Broker::new().queue("jobs").capacity(1).declare()?;
    jobs.send(0)?;
    let mut waiting = Vec::from_iter((1..2000).map(|body| (body, Polled::pending(jobs.send_async(body)))));
    waiting.retain(|(body, _)| body % 500 == 0);
    for (body, send) in waiting {
        assert_eq!(send.wakes(), 0);
        assert_eq!((jobs.try_recv()?.ack_into_body(), send.woken_with()?.queued), (body - 500, 1));
    }
    Ok(())
}

#[test]
fn one_message_wakes_one_of_many_idle_streams() -> Outcome {
    let jobs = Broker::new().queue("jobs").declare()?;
    let mut streams = Vec::from_iter((0..1000).map(|_| jobs.subscribe().unwrap()));
    let waiting = Vec::from_iter(streams.iter_mut().map(|stream| Polled::pending(stream.next())));
    jobs.send(1)?;
    // Taking the message calls off the search for a stream that is still being polled.
    jobs.try_recv()?.ack();
    let woken: usize = waiting.iter().map(Polled::wakes).sum();
    assert!((1..100).contains(&woken) && waiting[0].wakes() == 1, "{woken} were woken");
    Ok(())
}

#[test]
fn an_ack_wakes_only_its_own_stream_of_many_at_their_prefetch_limit() -> Outcome {
    let jobs = queue_of(0..2000);
    let mut streams = Vec::from_iter((0..1000).map(|_| jobs.subscribe().unwrap().prefetch(1)));
    let mut held = Vec::from_iter(streams.iter_mut().map(|stream| stream.try_recv().unwrap()));
    let waiting = Vec::from_iter(streams.iter_mut().map(|stream| Polled::pending(stream.next())));
    held.swap_remove(500).ack();
    assert_eq!((waiting.iter().map(Polled::wakes).sum::<usize>(), waiting[500].wakes()), (1, 1));
    Ok(())
}

/// The bodies of each slice are dropped after unlocking, so a body's `Drop` sees the rest still waiting.
#[test]
fn a_purge_and_a_mass_expiry_unlock_the_queue_between_slices() -> Outcome {
    struct Probe(Option<Box<dyn FnOnce() + Send>>);
    impl Drop for Probe {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|look| look());
        }
    }
    for expires in [false, true] {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").ttl(secs(1)).declare()?;
        let (sender, seen) = std::sync::mpsc::channel();
        let handle = jobs.clone();
        fill(&jobs, [Probe(Some(Box::new(move || sender.send(handle.stats().ready).unwrap())))]);
        fill(&jobs, (0..5000).map(|_| Probe(None)));
        if expires {
            clock.advance(secs(1))
        } else {
            assert_eq!(jobs.purge()?, 5001)
        }
        assert!(seen.try_recv()? > 3000 && jobs.stats().ready == 0);
    }
    Ok(())
}

#[test]
fn a_purge_leaves_what_comes_while_it_runs() -> Outcome {
    struct Resend(Option<leveret::Queue<Resend>>);
    impl Drop for Resend {
        fn drop(&mut self) {
            self.0.iter().for_each(|queue| fill(queue, [Resend(None)]));
        }
    }
    let jobs = Broker::new().queue("jobs").max_priority(1).declare()?;
    fill(&jobs, (0..2000).map(|_| Resend(Some(jobs.clone()))));
    assert_eq!((jobs.purge()?, jobs.stats().ready), (2000, 2000));
    Ok(())
}

#[test]
fn a_try_that_meets_a_full_queue_makes_no_copy_for_a_mapping_or_a_current_value() -> Outcome {
    let (broker, clones) = (Broker::new(), Tally::new());
    let news = broker.exchange::<Cloned>("news").retain(10).declare(leveret::ExchangeKind::Direct)?;
    broker.queue("mapped").bind_map(&news, "", |body| Some(body.clone())).declare()?;
    broker.queue("full").capacity(1).bind(&news, "").declare()?.send(Cloned(clones.clone()))?;
    let refused = news.try_publish("", Cloned(clones.clone())).unwrap_err();
    assert_eq!((matches!(refused.error(), Error::Full { .. }), clones.get()), (true, 0));
    Ok(())
}
