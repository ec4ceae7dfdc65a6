//! Routes are cached. However many keys, routes, names or threads there are, it never shows.

use std::sync::Barrier;

use leveret::{Broker, Error, ExchangeKind};

use crate::support::*;

#[test]
fn tens_of_thousands_of_keys_are_each_routed_rightly_again_and_again() -> Outcome {
    let broker = Broker::new();
    let users = broker.exchange::<u32>("users").declare(ExchangeKind::Topic)?;
    let mut listeners = [users.listen("0.*")?, users.listen("1.*")?];
    let mut check = |user: u32| -> Outcome {
        let key = format!("{}.{user}", user % 3);
        let queued = users.publish(&key, user)?.queued;
        assert_eq!(queued, usize::from(user % 3 < 2));
        if let Some(listener) = listeners.get_mut(user as usize % 3) {
            let message = listener.try_recv()?;
            assert_eq!((message.routing_key(), *message.body()), (&*key, user));
        }
        Ok(())
    };
    // Keys that repeat, then a mix of old and new, then only new ones, then the old again.
    (0..16_000).chain(0..16_000).try_for_each(&mut check)?;
    (0..2000).flat_map(|user| [user, 20_000 + user]).try_for_each(&mut check)?;
    (30_000..36_000).chain(0..2000).try_for_each(&mut check)?;

    let mut late = users.listen("2.*")?;
    users.publish("2.2", 2)?;
    assert_eq!(heard(&mut late), [2]);
    Ok(())
}

#[test]
fn hundreds_of_different_wide_routes_are_each_right() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Topic)?;
    let declare = |name: String, pattern: &str| broker.queue(name).bind(&news, pattern).declare();
    let common = (0..300).map(|index| declare(format!("all {index}"), "#")).collect::<Result<Vec<_>, _>>()?;
    let own =
        (0..240).map(|key| declare(key.to_string(), &key.to_string())).collect::<Result<Vec<_>, _>>()?;
    for key in (0..240).chain(0..20) {
        assert_eq!(news.publish(&key.to_string(), key)?.queued, 301);
        assert_eq!(drain(&own[key as usize]), [key]);
    }
    assert!(drain(&common[299]).into_iter().eq((0..240).chain(0..20)));
    Ok(())
}

#[test]
fn a_fanout_keeps_each_messages_own_key() -> Outcome {
    let news = fanout(&Broker::new(), "news");
    let mut listener = news.listen("")?;
    let keys = ["a", "a", "b", "", "a", "c", "b", "b"];
    keys.iter().try_for_each(|key| news.publish(key, ()).map(drop))?;
    assert_eq!(keys.map(|_| listener.try_recv().unwrap().routing_key().to_owned()), keys);
    Ok(())
}

#[test]
fn a_change_downstream_reaches_a_route_cached_upstream() -> Outcome {
    let broker = Broker::new();
    let (front, back) = (fanout(&broker, "front"), broker.exchange("back").declare(ExchangeKind::Direct)?);
    assert!(front.publish("a", 0)?.is_unroutable());
    back.bind(&front, "")?;
    assert!(front.publish("a", 1)?.is_unroutable());
    let mut listener = back.listen("a")?;
    front.publish("a", 2)?;
    assert!(front.publish("b", 3)?.is_unroutable());
    back.unbind(&front, "")?;
    assert!(front.publish("a", 4)?.is_unroutable());
    assert_eq!(heard(&mut listener), [2]);
    Ok(())
}

#[test]
fn a_name_that_is_deleted_and_declared_again_leads_to_the_new_thing() -> Outcome {
    let broker = Broker::new();
    for round in 0..3_u8 {
        let queue = broker.queue("queue").bind(&fanout::<u8>(&broker, "news"), "").declare()?;
        for _ in 0..2 {
            broker.publish("news", "", round)?;
            broker.publish("", "queue", round)?;
        }
        assert_eq!(drain(&queue), [round; 4]);
        broker.delete_exchange("news")?;
        broker.delete_queue("queue")?;
        assert!(matches!(broker.publish("news", "", round).unwrap_err().error(), Error::NotFound(_)));
        assert!(matches!(broker.publish("", "queue", round).unwrap_err().error(), Error::NotFound(_)));
    }
    let mut words = fanout::<&str>(&broker, "news").listen("")?;
    broker.publish("news", "", "another type")?;
    assert_eq!(heard(&mut words), ["another type"]);
    Ok(())
}

#[test]
fn publishing_by_name_tells_over_a_thousand_exchanges_apart() -> Outcome {
    let broker = Broker::new();
    let queue = broker.queue::<()>("queue").declare()?;
    let names: Vec<_> = (0..1200).map(|index| format!("exchange {index}")).collect();
    names.iter().try_for_each(|name| queue.bind(&fanout(&broker, name), ""))?;
    for name in names.iter().chain(names.iter().rev()) {
        broker.publish(name, "", ())?;
        let delivery = queue.try_recv()?;
        assert_eq!(delivery.exchange(), name);
        delivery.ack();
    }
    Ok(())
}

#[test]
fn far_more_publishers_than_processors_are_all_routed_and_counted() -> Outcome {
    const THREADS: usize = 150;
    static INSIDE: Barrier = Barrier::new(THREADS);
    /// The first of each thread's bodies keeps it inside `publish` until every thread is.
    struct Meeting(bool);
    impl Clone for Meeting {
        fn clone(&self) -> Self {
            self.0.then(|| INSIDE.wait());
            Self(false)
        }
    }
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let mut listeners = [(); 2].map(|()| listen_alone(&broker, &news));
    let publish = |index: usize| {
        let (broker, news) = (broker.clone(), news.clone());
        background(move || match index % 3 {
            0 => news.publish("", Meeting(true)).unwrap().queued,
            1 => broker.publish("news", "", Meeting(true)).unwrap().queued,
            _ => news.publish_batch([("", Meeting(true)), ("", Meeting(false))]).unwrap().queued,
        })
    };
    let publishers: Vec<_> = (0..THREADS).map(publish).collect();
    assert_eq!(publishers.into_iter().map(Background::finish).sum::<usize>(), 400);
    assert_eq!(listeners.each_mut().map(|listener| heard(listener).len()), [200, 200]);
    assert_eq!(traffic(&broker, "news"), (200, 400, 0));
    Ok(())
}
