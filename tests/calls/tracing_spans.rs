//! One trace across the queues.

use std::sync::mpsc;

use leveret::{Broker, Failure};
use tracing::{Span, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Identity, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

/// The subscriber is global, since workers run on threads of their own. A registry forgets closed spans
/// only under a layer.
fn tracing_broker() -> Broker {
    _ = tracing::subscriber::set_global_default(Registry::default().with(Identity::new()));
    Broker::builder().trace().build().unwrap()
}

fn with_registry<R>(read: impl Fn(&Registry) -> R) -> R {
    tracing::dispatcher::get_default(|subscriber| read(subscriber.downcast_ref().unwrap()))
}

/// The names of the current span and its ancestors.
fn ancestry() -> Vec<&'static str> {
    let current = Span::current().id();
    with_registry(|registry| {
        let span = current.as_ref().and_then(|id| registry.span(id));
        span.iter().flat_map(|span| span.scope()).map(|span| span.name()).collect()
    })
}

#[test]
fn handlers_of_both_kinds_run_in_a_child_of_the_publishers_span() -> Outcome {
    let (broker, (report, reports)) = (tracing_broker(), mpsc::channel());
    let (orders, emails) = (broker.queue("orders").declare()?, broker.queue::<u8>("emails").declare()?);
    let _mailer = emails.handle(1, move |_| report.send(ancestry()))?;
    let billing = orders.handle_async(1, async |order| {
        futures_lite::future::yield_now().await;
        emails.send_async(*order.body()).await?;
        Ok::<_, Failure>(())
    })?;
    info_span!("checkout").in_scope(|| orders.send_batch([1]))?;
    orders.send(2)?;
    let _running = Polled::pending(billing.run());

    assert_eq!(reports.recv_timeout(PATIENCE)?, ["handle", "handle", "checkout"]);
    assert!(reports.recv_timeout(PATIENCE)?.is_empty());
    assert!(ancestry().is_empty());
    Ok(())
}

#[test]
fn a_message_has_a_span_only_if_its_broker_traces() -> Outcome {
    for (broker, traces) in [(tracing_broker(), true), (Broker::new(), false)] {
        let (jobs, span) = (broker.queue("jobs").declare()?, info_span!("checkout"));
        span.in_scope(|| jobs.send(1))?;
        jobs.try_recv()?.requeue();
        assert_eq!(jobs.listen()?.try_recv()?.span().id(), span.id().filter(|_| traces));
    }
    Ok(())
}

#[test]
fn the_span_closes_with_the_last_copy_of_its_message() -> Outcome {
    let broker = tracing_broker();
    let events = fanout::<u8>(&broker, "events");
    let queues = ["a", "b"].map(|name| broker.queue(name).bind(&events, "").declare().unwrap());
    let span = info_span!("checkout");
    let id = span.id().unwrap();
    span.in_scope(|| (0..50).try_for_each(|n| events.publish("", n).map(drop)))?;
    drop(span);
    for queue in &queues {
        assert!(with_registry(|registry| registry.span(&id).is_some()));
        drain(queue);
    }
    assert!(with_registry(|registry| registry.span(&id).is_none()));
    Ok(())
}

#[test]
fn a_job_that_schedules_itself_builds_no_endless_chain_of_spans() -> Outcome {
    let (jobs, deepest) = (tracing_broker().queue::<u32>("jobs").declare()?, std::cell::Cell::new(0));
    let handlers = jobs.handle_async(1, async |job| {
        deepest.set(ancestry().len().max(deepest.get()));
        jobs.send_batch(job.body().checked_sub(1)).map(drop)
    })?;
    info_span!("start").in_scope(|| jobs.send(1000))?;
    Polled::pending(handlers.run());
    assert_eq!((jobs.stats().acked, deepest.get()), (1001, 101));
    Ok(())
}
