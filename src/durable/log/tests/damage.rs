//! Files that are not as the log left them.

use fastrand::Rng;

use super::super::frame::{CommitBuffer, Record};
use super::super::is_damage;
use super::super::manifest::{Listed, Manifest, ManifestFiles};
use super::super::segment::file_name;
use super::*;
use crate::durable::log::Disk;

/// Returns the id of the last message too.
fn filled() -> (SimulatedDisk, Log, u64) {
    let (disk, log) = new_log();
    let (queue, mut last) = (log.add_queue("jobs").unwrap(), 0);
    for round in 0..24 {
        if round % 5 == 1 {
            log.set_state((queue, last), b"state");
        } else if round % 5 == 2 {
            log.remove(queue, [last]);
        }
        last = publish(&log, vec![message(queue, [round + 1; 30])]).unwrap();
    }
    (disk, log, last)
}

/// Opens `disk` with each of its bytes changed in turn, and with each file cut short, or missing.
fn open_each_damaged(disk: &SimulatedDisk, mut check: impl FnMut(Contents)) {
    let (files, mut refused) = (disk.files(), 0);
    for (name, bytes) in &files {
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let flips = (0..used).map(|at| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 1 << (at % 8);
            Some(bytes)
        });
        for damaged in flips.chain((0..used).step_by(7).map(|at| Some(bytes[..at].into()))).chain([None]) {
            let mut files = files.clone();
            files.remove(name);
            files.extend(damaged.map(|bytes| (name.clone(), bytes)));
            let disk = SimulatedDisk::with_files(files.clone());
            match open(&disk) {
                Ok((_, contents)) => check(contents),
                Err(error) => {
                    assert!(is_damage(&error) && disk.files() == files, "{error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 1000);
}

#[test]
fn after_a_clean_close_any_damage_is_refused_or_harmless() {
    let (disk, log, _) = filled();
    log.close();
    let whole = open(&disk.after_kill()).unwrap().1;
    open_each_damaged(&disk, |contents| assert!(contents == whole));
}

#[test]
fn after_a_crash_damage_is_refused_or_costs_the_last_commit_at_most() {
    let (disk, _log, last) = filled();
    let mut all_but_last = open(&disk.after_kill()).unwrap().1;
    all_but_last.remove(&last);
    open_each_damaged(&disk, |mut contents| {
        contents.remove(&last);
        assert!(contents == all_but_last);
    });
}

#[test]
fn damage_while_the_log_is_open_is_reported_by_the_read_and_not_compacted_away() {
    let (disk, log) = new_log();
    let queue = log.add_queue("jobs").unwrap();
    let first = publish(&log, vec![message(queue, [1; 100]); 40]).unwrap();
    publish(&log, vec![message(queue, "next segment")]).unwrap();
    disk.open(&file_name(1)).unwrap().write_at(80, b"x").unwrap();
    log.remove(queue, first + 2..first + 40);
    log.flush().unwrap();
    compact_fully(&log);
    assert!(is_damage(&read(&log, queue, first).unwrap_err()));
    assert_eq!(read(&log, queue, first + 1).unwrap().unwrap().payload, [1; 100]);
}

/// Checksums reject random bytes, so these records are nonsense with the right checksums.
#[test]
fn fuzzed_records_are_opened_or_refused_and_never_a_panic() {
    let kinds = [Kind::Message, Kind::State, Kind::Place, Kind::Removal, Kind::Deduplication, Kind::Binding];
    let (mut random, mut opened) = (Rng::with_seed(2), 0);
    for _ in 0..3000 {
        let (disk, mut manifest, mut id) = (SimulatedDisk::default(), Manifest::default(), 0_u64);
        for number in 1..random.u64(2..5) {
            let mut buffer = CommitBuffer::default();
            for _ in 0..random.u8(..12) {
                id =
                    id.wrapping_add(if random.u8(..60) == 0 { random.u64(..) >> random.u8(..40) } else { 1 });
                let byte =
                    |random: &mut Rng| if random.bool() { random.u8(..12) } else { random.u8(..) | 0x80 };
                let payload = &Vec::from_iter((0..random.u8(..14)).map(|_| byte(&mut random)));
                let (kind, queue) = match id {
                    ..3 => (Kind::Queue, id),
                    _ => (kinds[random.usize(..kinds.len())], random.u64(..3)),
                };
                buffer.push(Record { kind, id, queue, payload });
            }
            let commit = buffer.finish(9, 0);
            disk.create(&file_name(number)).unwrap().write_at(0, commit.bytes).unwrap();
            let removed = Vec::from_iter((0..random.u8(..3)).map(|_| random.u8(..) & random.u8(..)));
            manifest.segments.push(Listed { number, salt: 9, length: commit.end(), removed });
        }
        Log::create(&disk).unwrap();
        ManifestFiles::open(&disk).unwrap().0.write(&manifest).unwrap();
        match open(&disk) {
            Ok((log, _)) => {
                compact_fully(&log);
                opened += 1;
            }
            Err(error) => assert!(is_damage(&error), "{error}"),
        }
    }
    assert!(opened > 1000);
}
