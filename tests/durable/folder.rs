//! The files: who may read them, how large they grow, and what happens when they are not right.

use std::fs;

use leveret::codec::Raw;
use leveret::{Broker, Error, ExchangeKind, StorageError};

use crate::support::{Site, drain, durable, send_all};

fn filled() -> Site {
    let site = Site::new();
    send_all(&site.jobs(), (0..20).map(body));
    site
}

fn body(n: usize) -> String {
    format!("message {n:<300}")
}

/// Why the folder is refused, which must leave it as it was.
fn refusal(site: &Site) -> StorageError {
    let before = site.files();
    let Err(Error::Storage(error)) = site.try_start() else { panic!("it should be refused") };
    assert!(site.files() == before, "refused with \"{error}\", yet changed");
    error
}

#[test]
fn a_newer_format_is_refused() {
    let site = filled();
    fs::write(site.path().join("format"), "leveret storage format 2\n").unwrap();
    assert!(matches!(refusal(&site), StorageError::NewerFormat { found: 2, supported: 1, .. }));
}

#[test]
fn a_format_file_that_an_editor_has_saved_is_still_read() {
    let site = filled();
    fs::write(site.path().join("format"), "\u{feff}leveret storage format 1\r\n").unwrap();
    assert_eq!(site.jobs::<String>().stats().ready, 20);
}

#[test]
fn a_missing_emptied_cut_or_foreign_file_is_refused() {
    let site = filled();
    for (name, bytes) in site.files() {
        let half = &bytes[..bytes.len() / 2];
        for contents in [None, Some(&[][..]), Some(&bytes[..9]), Some(half), Some(&[b'x'; 50_000])] {
            let copy = site.copy();
            let file = copy.path().join(&name);
            contents.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            let error = refusal(&copy);
            assert!(matches!(error, StorageError::Damaged { .. }), "{error}");
        }
    }
}

/// Flips one bit at a time in copies of `site`, and returns the fewest messages that any opened with.
fn fewest_after_damage(site: &Site) -> usize {
    let whole = fs::read(site.path().join("queues.redb")).unwrap();
    let used: Vec<_> = (0..whole.len()).filter(|at| whole[*at] != 0).collect();
    let (mut luck, mut refused, mut fewest) = (fastrand::Rng::with_seed(1), 0, usize::MAX);
    for round in 0..50 {
        let (copy, mut bytes) = (site.copy(), whole.clone());
        // The header is small, and would seldom be hit by chance.
        let at = if round < 20 { luck.usize(..320) } else { used[luck.usize(..used.len())] };
        bytes[at] ^= 1 << luck.u8(..8);
        fs::write(copy.path().join("queues.redb"), &bytes).unwrap();
        if let Ok(broker) = copy.copy().try_start() {
            let bodies = drain(&durable::<String>(&broker, "jobs"));
            assert!(bodies == Vec::from_iter((0..bodies.len()).map(body)), "byte {at}");
            fewest = fewest.min(bodies.len());
        } else {
            assert!(matches!(refusal(&copy), StorageError::Damaged { .. }), "byte {at}");
            refused += 1;
        }
    }
    assert!(refused > 0);
    fewest
}

#[test]
fn a_changed_bit_is_refused_or_harmless() {
    assert_eq!(fewest_after_damage(&filled()), 20);
}

/// Damage to the last commit cannot be told from that commit being cut short by the crash.
#[test]
fn after_a_crash_a_changed_bit_is_refused_or_costs_the_last_commit_at_most() {
    let site = Site::new();
    let jobs = site.jobs();
    send_all(&jobs, (0..20).map(body));
    assert!(fewest_after_damage(&site.copy()) >= 19);
}

#[test]
fn a_path_that_cannot_be_a_folder_is_named_in_the_error() {
    let site = Site::new();
    let file = site.path().join("a file");
    fs::write(&file, "precious").unwrap();
    let error = Broker::builder().storage(&file).build().unwrap_err();
    assert!(matches!(&error, Error::Storage(StorageError::Io { folder, .. }) if *folder == file), "{error}");
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[cfg(unix)]
#[test]
fn the_folder_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new();
    let folder = site.path().join("made/by/leveret");
    Broker::builder().storage(&folder).build().unwrap();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&folder), 0o700);
    assert_eq!(
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| mode(&file.unwrap().path()))),
        [0o600; 2]
    );
}

#[test]
fn steady_traffic_does_not_grow_the_store() {
    let site = Site::new();
    let broker = site.start();
    let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
    let jobs = broker.queue::<Vec<u8>>("jobs").durable_with(Raw).bind(&events, "").declare().unwrap();
    // One that stays must not pin the space of those that pass.
    jobs.send(vec![0]).unwrap();
    jobs.try_recv().unwrap().reject();
    let largest_over = |rounds| {
        let round = |_| {
            events.publish_batch(vec![("", vec![1; 2000]); 20]).unwrap();
            jobs.try_recv().unwrap().requeue();
            assert_eq!(drain(&jobs).len(), 20);
            broker.flush().unwrap();
            site.path().join("queues.redb").metadata().unwrap().len()
        };
        (0..rounds).map(round).max().unwrap()
    };
    let (early, late) = (largest_over(20), largest_over(200));
    assert!(late <= 2 * early && late < 1 << 20, "8 MB of traffic took it from {early} to {late} bytes");
}
