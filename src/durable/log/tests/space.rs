//! Disk space: giving it back, and running out of it.

use super::*;

/// The manifests, the reserve and the active segment.
const OVERHEAD: usize = 2 * 4096 + 2304 + 4096;

#[test]
fn steady_traffic_stays_within_twice_what_is_live() {
    let (disk, log) = new_log();
    let (queue, mut live) = (log.add_queue("jobs").unwrap(), 0);
    for _ in 0..300 {
        // One message in ten stays for ever.
        let first = publish(&log, vec![message(queue, [7; 100]); 10]).unwrap();
        log.remove(queue, first + 1..first + 10);
        live += 115;
        while log.compact().unwrap() {}
        assert!(disk.state().used() < 2 * live + 3 * SIZES.largest as usize + OVERHEAD);
    }
    compact_fully(&log);
    assert!(disk.files().len() < 50, "small segments are merged");
}

#[test]
fn deleting_a_queue_frees_its_share_of_every_segment() {
    let (disk, log) = new_log();
    let [small, large] = ["small", "large"].map(|name| log.add_queue(name).unwrap());
    for _ in 0..100 {
        publish(&log, vec![message(small, [1; 10]), message(large, [2; 1000])]).unwrap();
    }
    log.remove_queue(large);
    log.flush().unwrap();
    compact_fully(&log);
    assert!(disk.state().used() < 100 * 25 + OVERHEAD);
    assert_eq!(open(&disk.after_kill()).unwrap().1.len(), 101);
}

#[test]
fn a_full_disk_reopens_drains_and_recovers_though_every_segment_keeps_a_message() {
    for capacity in (20_000..60_000).step_by(3001) {
        let (disk, log) = new_log();
        let queue = log.add_queue("jobs").unwrap();
        disk.state().capacity = Some(capacity);
        let send = |log: &Log| publish(log, vec![message(queue, [7; 50])]).ok();
        let ids = Vec::from_iter(std::iter::from_fn(|| send(&log)));
        // Another program takes whatever is left.
        let used = disk.state().used();
        disk.state().capacity = Some(used);

        let disk = disk.after_kill();
        let (log, found) = open(&disk).unwrap();
        assert_eq!(found.len(), 1 + ids.len());
        for group in ids.chunks(10) {
            log.remove(queue, group[1..].iter().copied());
            log.flush().unwrap();
        }
        assert_eq!(open(&disk.after_kill()).unwrap().1.len(), 1 + ids.len().div_ceil(10));
        compact_fully(&log);
        assert!((0..ids.len() / 3).all(|_| send(&log).is_some()), "{capacity} bytes did not recover");
    }
}

#[test]
fn on_a_full_disk_a_moved_message_stays_until_its_copy_is_written_or_removed() {
    let (disk, log) = new_log();
    let queue = log.add_queue("jobs").unwrap();
    let source = publish(&log, vec![message(queue, "source")]).unwrap();
    disk.state().capacity = Some(0);
    let copy = log.add(vec![message(queue, [1; 5000])], Some((queue, source))).unwrap();
    log.flush().unwrap_err();
    assert!(open(&disk.after_kill()).unwrap().1.contains_key(&source));
    assert_eq!(read(&log, queue, copy).unwrap().unwrap().payload, [1; 5000]);

    log.remove(queue, [copy]);
    log.flush().unwrap();
    assert_eq!(Vec::from_iter(open(&disk.after_kill()).unwrap().1.into_keys()), [queue]);
}

#[test]
fn a_full_disk_recovers_when_a_queue_with_just_over_half_of_every_segment_is_deleted() {
    let (disk, log) = new_log();
    let [kept, deleted] = ["kept", "deleted"].map(|name| log.add_queue(name).unwrap());
    // Segments start small, and a small segment would be easy to copy.
    (0..40).for_each(|_| _ = publish(&log, vec![message(kept, [0; 100])]).unwrap());
    let send = || publish(&log, vec![message(kept, [1; 430]), message(deleted, [2; 540])]).is_ok();
    assert!((0..40).all(|_| send()));
    let used = disk.state().used();
    disk.state().capacity = Some(used);
    while send() {}
    log.remove_queue(deleted);
    log.flush().unwrap();
    compact_fully(&log);
    assert!(disk.state().used() < used * 3 / 4, "{} of {used} bytes are in use", disk.state().used());
}
