//! 100,000 numbered messages out through an export and in through another process's import.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use leveret::amqp::{Export, Import};
use leveret::{Broker, LinkState};

use crate::support::{Cable, Outcome, PATIENCE, Process, Rabbit, await_state, eventually, run, stats};

const COUNT: usize = 100_000;

/// Set when the test's own program is started as the importing process.
const IMPORT_FROM: &str = "LEVERET_TEST_IMPORT_FROM";

/// Prints each number before it acknowledges it, until it is killed.
fn be_the_importer(url: &str) -> Outcome {
    let broker = Broker::new();
    let numbers = broker.queue::<usize>("numbers").declare()?;
    let _bridge = broker.bridge(url).import(Import::to_queue("numbers", &numbers)).start()?;
    for number in numbers.subscribe()? {
        println!("\ngot {}", number.body());
        number.ack();
    }
    Ok(())
}

fn start_importer(url: &str, seen: &Arc<Mutex<Vec<u32>>>) -> Process {
    let arguments = ["--ignored", "--nocapture", "--exact", "chaos::nothing_is_lost_whatever_breaks"];
    let mut process =
        Process::spawn(Command::new(env::current_exe().unwrap()).args(arguments).env(IMPORT_FROM, url));
    let (lines, seen) = (process.lines(), Arc::clone(seen));
    thread::spawn(move || {
        let numbers = lines.filter_map(|line| line.strip_prefix("got ")?.parse::<usize>().ok());
        numbers.for_each(|number| seen.lock().unwrap()[number] += 1);
    });
    process
}

#[test]
#[ignore = "needs RabbitMQ"]
fn nothing_is_lost_whatever_breaks() -> Outcome {
    if let Ok(url) = env::var(IMPORT_FROM) {
        return be_the_importer(&url);
    }
    let (rabbit, broker) = (Rabbit::alone(), Broker::new());
    let (cable, outbox) =
        (Cable::to(&rabbit), broker.queue("numbers").capacity(COUNT).max_attempts(1).declare()?);
    let bridge =
        broker.bridge(&cable.url).declare_queue("numbers").export(Export::new(&outbox, "")).connect()?;
    let seen = Arc::new(Mutex::new(vec![0; COUNT]));
    let arrived = || seen.lock().unwrap().iter().filter(|times| **times > 0).count();
    let mut importer = start_importer(&cable.url, &seen);

    // Each fault strikes once a tenth of a new round has come through.
    let mut numbers = 0..COUNT;
    let mut send = |count| numbers.by_ref().take(count).for_each(|number| _ = outbox.send(number).unwrap());
    let mut start_round = |count: usize| {
        let before = outbox.stats().accepted as usize;
        send(count);
        eventually("the round is under way", || arrived() >= before + count / 10);
    };

    start_round(20_000);
    cable.cut();
    await_state(&bridge, LinkState::Connecting);
    cable.mend();

    start_round(20_000);
    drop(importer);
    importer = start_importer(&cable.url, &seen);

    start_round(30_000);
    run("AMQP_RESTART", &[]);

    start_round(20_000);
    run("AMQP_CTL", &["set_vm_memory_high_watermark", "0"]);
    let confirmed = stats(&bridge).transferred as usize;
    send(10_000);
    await_state(&bridge, LinkState::Blocked);
    eventually("the import has drained the server in spite of the alarm", || arrived() >= confirmed);
    assert!(outbox.stats().held() > 0);
    run("AMQP_CTL", &["set_vm_memory_high_watermark", "0.6"]);

    broker.wait_idle(PATIENCE)?;
    eventually("every number has arrived", || arrived() == COUNT);
    drop(importer);
    let duplicates = seen.lock().unwrap().iter().sum::<u32>() as usize - COUNT;
    println!("0 lost, {duplicates} duplicates; the export: {:?}", stats(&bridge));
    assert_eq!((outbox.stats().acked as usize, stats(&bridge).connections), (COUNT, 3));
    // The export can repeat its window on two faults, and the import its prefetch on three. A restart
    // also forgets acks that had not reached the disk.
    assert!(duplicates < COUNT / 10, "{duplicates} duplicates");
    Ok(())
}
