//! Records with the right checksums and mangled contents, as a bug or another tool might write them.
//! `LEVERET_FUZZ_RUNS` sets how many seeds are tried.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::log::{Folder, Kind, Log, NewRecord, SegmentSizes};
use super::version::FORMAT;
use crate::{Broker, HeaderValue, Headers, ManualClock, Queue};

const COUNT: usize = 3000;

type Body = (String, Vec<Option<u64>>);

fn start(folder: &tempfile::TempDir, clock: &ManualClock) -> Queue<Body> {
    let broker = Broker::builder().storage(folder.path()).clock(clock.clone()).build().unwrap();
    broker.queue("jobs").durable().max_priority(9).ordered_by(|body: &Body| body.0.len()).declare().unwrap()
}

/// Leaves messages that are replayed, parked, retrying and delayed, with every property.
fn write_samples(jobs: &Queue<Body>) {
    let hour = Duration::from_secs(3600);
    let list = vec![HeaderValue::Void, 0.5.into(), Headers::from_iter([("text", "é")]).into()];
    for length in 0..4 {
        let message = jobs.message(("x".repeat(length), vec![None, Some(7)])).header("list", list.clone());
        let message = message.priority(3).ttl(hour).id("a").correlation_id("b").reply_to("c");
        message.delay(if length == 3 { hour } else { Duration::ZERO }).publish().unwrap();
    }
    jobs.try_recv().unwrap().with_error("replayed").reject();
    let [parked, retrying] = [(); 2].map(|()| jobs.try_recv().unwrap());
    jobs.replay_parked();
    parked.with_error("parked").reject();
    retrying.retry_after(hour);
}

fn add_mangled_copies(folder: &tempfile::TempDir, random: &mut Rng) {
    let disk = Arc::new(Folder::lock(folder.path(), FORMAT).unwrap());
    let (log, queues) = Log::open(disk, SegmentSizes::default()).unwrap();
    let (queue, records) =
        (queues[0].number, log.read(&Vec::from_iter(queues[0].messages.iter()), u64::MAX).unwrap());
    let samples = Vec::from_iter(records.iter().map(|found| found.unwrap().unwrap()));
    for _ in 0..COUNT {
        let sample = &samples[random.usize(..samples.len())];
        let record = NewRecord { queue, kind: Kind::Message, payload: mangled(sample.payload, random) };
        let id = log.add(vec![record], None).unwrap();
        sample.state.inspect(|(_, state)| log.set_state((queue, id), &mangled(state, random)));
        sample.place.inspect(|(_, note)| log.move_to_back((queue, id), &mangled(note, random)));
    }
    log.close();
}

fn mangled(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.u8(..3) {
        let at = random.usize(..=bytes.len());
        match random.u8(..7) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            // The longest text, list or map, and then nesting without end.
            2 => {
                _ = bytes.splice(at..at, [[0x7b, 0x9b, 0xbb][random.usize(..3)]].into_iter().chain([0xff; 8]))
            }
            3 => _ = bytes.splice(at..at, [[0x81, 0xc6][random.usize(..2)]; 400]),
            4 => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}

#[test]
fn mangled_records_are_decoded_or_kept_and_never_lost_or_a_panic() {
    for seed in 0..std::env::var("LEVERET_FUZZ_RUNS").map_or(1, |count| count.parse().unwrap()) {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        write_samples(&start(&folder, &clock));
        add_mangled_copies(&folder, &mut Rng::with_seed(seed));

        let jobs = start(&folder, &clock);
        let (decoded, unreadable) = (jobs.stats().accepted as usize, jobs.unreadable());
        assert_eq!(decoded + unreadable.len(), COUNT + 4);
        assert!(decoded > 300 && unreadable.len() > 300);
        assert!(unreadable.iter().all(|message| !message.cause().starts_with("panicked")));
        jobs.replay_parked();
        clock.advance(Duration::from_secs(1800));
        let (held, taken) = (jobs.stats().held(), jobs.take_all());
        assert_eq!(taken.len(), held);
        taken.iter().for_each(|message| _ = format!("{message:?} {}", message.headers()));
    }
}
