//! Stored queues, and the declarations that do or do not claim them.

use leveret::{Broker, DeleteIf, Error};

use crate::support::{Site, count_logged, drain, durable, seconds, send_all};

fn undeclared(broker: &Broker) -> Vec<(String, usize)> {
    broker.undeclared_queues().into_iter().map(|queue| (queue.name, queue.messages)).collect()
}

#[test]
fn a_stored_queue_is_kept_and_listed_until_it_is_declared() {
    let site = Site::new();
    send_all(&site.jobs(), [1, 2]);
    drop(site.start());

    let broker = site.start();
    assert_eq!(undeclared(&broker), [("jobs".into(), 2)]);
    assert!(matches!(broker.queue::<i32>("jobs").open(), Err(Error::NotFound(_))));
    let (first, second) = (durable::<i32>(&broker, "jobs"), durable::<i32>(&broker, "jobs"));
    assert_eq!((undeclared(&broker), drain(&first), drain(&second)), (vec![], vec![1, 2], vec![]));
}

#[test]
fn a_stored_queue_that_nobody_declares_is_warned_of_once() {
    let warnings = || count_logged(r#"queue="forgotten" messages=1"#);
    assert_eq!(warnings(), 0);
    let site = Site::new();
    durable(&site.start(), "forgotten").send(1).unwrap();
    let broker = site.start();
    assert_eq!(warnings(), 0);
    site.clock.advance(seconds(10));
    assert_eq!(warnings(), 1);
    drop(broker);
    assert_eq!(warnings(), 1);

    drop(site.start());
    assert_eq!(warnings(), 2, "a short run warns as it ends");
    let broker = site.start();
    broker.shutdown(seconds(0));
    assert_eq!(warnings(), 3);
}

#[test]
fn a_stored_name_cannot_be_declared_in_memory_until_it_is_deleted() {
    let site = Site::new();
    send_all(&site.jobs(), [1, 2]);

    let broker = site.start();
    assert!(matches!(broker.queue::<i32>("jobs").declare(), Err(Error::StoredAsDurable(_))));
    assert!(matches!(broker.delete_queue_if("jobs", DeleteIf::Empty), Err(Error::NotEmpty { held: 2, .. })));
    assert_eq!(broker.delete_queue("jobs").unwrap(), 2);
    broker.queue::<i32>("jobs").declare().unwrap();
    drop(broker);
    assert_eq!(undeclared(&site.start()), []);
}

#[test]
fn a_queue_declared_again_after_deletion_starts_empty() {
    let site = Site::new();
    let broker = site.start();
    let old = durable(&broker, "jobs");
    send_all(&old, [1, 2, 3]);
    let (acked, requeued) = (old.try_recv().unwrap(), old.try_recv().unwrap());
    assert_eq!(broker.delete_queue("jobs").unwrap(), 1);
    send_all(&durable(&broker, "jobs"), [4, 5]);
    acked.ack();
    requeued.requeue();
    drop((broker, old));
    assert_eq!(drain(&site.jobs::<i32>()), [4, 5]);
}

#[test]
fn a_declaration_that_fails_leaves_the_backlog_for_the_next() {
    let site = Site::new();
    send_all(&site.jobs(), [1, 2]);
    let broker = site.start();
    assert!(broker.queue::<i32>("jobs").durable().max_attempts(0).declare().is_err());
    assert_eq!(drain(&durable::<i32>(&broker, "jobs")), [1, 2]);
}

#[test]
fn asking_for_durability_never_yields_a_queue_in_memory() {
    let problem = |outcome: leveret::Result<leveret::Queue<u8>>| outcome.unwrap_err().to_string();
    assert!(problem(Broker::new().queue("jobs").durable().declare()).contains("storage"));

    let site = Site::new();
    let broker = site.start();
    assert!(problem(broker.temporary_queue().durable().declare()).contains("needs a name"));
    broker.queue::<u8>("memory").declare().unwrap();
    assert!(problem(broker.queue("memory").durable().declare()).contains("durable = false"));
    assert!(problem(broker.queue("memory").durable().open()).contains("declare it durable"));
}
