//! What listeners, properties and remembered ids cost in memory. The allocator counts each thread apart.

use allocation_counter::measure;
use leveret::{Broker, ExchangeKind, HeaderValue};

use crate::support::*;

#[test]
fn listeners_give_back_the_memory_of_a_burst_and_of_themselves() {
    let news = fanout::<u64>(&Broker::new(), "news");
    let mut listeners = Vec::from_iter((0..1000).map(|_| news.listen("").unwrap()));
    let burst = measure(|| {
        (0..1000).for_each(|body| _ = news.publish("", body));
        listeners.iter_mut().for_each(|listener| assert_eq!(heard(listener).len(), 1000));
    });
    assert!(burst.bytes_current < 4 << 20, "{} bytes are kept", burst.bytes_current);

    let crowd = measure(|| drop(Vec::from_iter((0..10_000).map(|_| news.listen("").unwrap()))));
    assert!(crowd.bytes_current < 1 << 20, "{} bytes are kept", crowd.bytes_current);
}

#[test]
fn steady_traffic_to_a_listener_allocates_nothing() {
    let [news, prices] = ["news", "prices"].map(|name| fanout::<u64>(&Broker::new(), name));
    let (mut listener, _stalled) = (news.listen("").unwrap(), prices.listen_latest("", 64).unwrap());
    let mut round = |_| {
        (0..500).for_each(|body| _ = (news.publish("", body), prices.publish("", body)));
        (0..500).for_each(|_| _ = listener.try_recv().unwrap());
    };
    (0..20).for_each(&mut round);
    assert_eq!(measure(|| (0..20).for_each(round)).count_total, 0);
}

#[test]
fn an_id_a_few_headers_and_a_long_new_key_cost_one_allocation_for_all_copies() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange::<u32>("shop.orders").declare(ExchangeKind::Topic)?;
    let queues = ["a", "b", "c"].map(|name| broker.queue(name).bind(&orders, "order.#").declare().unwrap());
    let mut allocations = Vec::new();
    for number in 0..100 {
        let (id, key) = (format!("{number:036}"), format!("order.{number:036}.paid"));
        let headers =
            ["tenant", "region", "traceparent"].map(|name| (name.to_owned(), HeaderValue::from(name)));
        let round = measure(|| {
            orders.message(&key, number).id(id).headers(headers).publish().unwrap();
            for queue in &queues {
                let order = queue.try_recv().unwrap();
                assert_eq!(
                    (order.routing_key(), order.header("region").unwrap().as_str()),
                    (&*key, Some("region"))
                );
                order.ack();
            }
        });
        allocations.push(round.count_total);
    }
    assert_eq!(allocations[50..], [1; 50]);
    Ok(())
}

#[test]
fn a_remembered_id_costs_under_48_bytes_until_its_window_passes() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let webhooks = broker.queue("webhooks").deduplicate(secs(60)).declare()?;
    let (mut ids, mut bytes) = (0..0, 0);
    for end in [15_000, 20_000, 29_000, 31_000] {
        ids = ids.end..end;
        let send =
            |id| webhooks.message(()).id(format!("{id:064}")).publish().map(|_| drain(&webhooks)).unwrap();
        bytes += measure(|| ids.clone().for_each(|id| _ = send(id))).bytes_current;
        assert!(bytes < 48 * end, "{} bytes each for {end} ids", bytes / end);
    }
    bytes += measure(|| clock.advance(secs(61))).bytes_current;
    assert!(bytes < 50_000, "{bytes} bytes are kept");
    Ok(())
}
