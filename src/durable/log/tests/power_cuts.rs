//! Random work, with a power cut after every step of the disk.

use fastrand::Rng;

use super::*;

struct Run {
    disk: SimulatedDisk,
    log: Log,
    random: Rng,
    /// With every change so far.
    expected: Contents,
    /// As of the last commit that succeeded.
    committed: Contents,
    /// As of each commit that has failed since.
    failed: Vec<Contents>,
    power_cuts: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        let (disk, log) = new_log();
        disk.record_power_cuts(seed);
        let (expected, committed, failed) = Default::default();
        Self { disk, log, random: Rng::with_seed(seed), expected, committed, failed, power_cuts: 0 }
    }

    fn pick(&mut self, is_queue: bool) -> Option<(u64, u64)> {
        let keys = self.expected.iter().map(|(id, stored)| (stored.queue, *id));
        self.random.choice(Vec::from_iter(keys.filter(|(queue, id)| (queue == id) == is_queue)))
    }

    fn messages(&mut self) -> Vec<NewRecord> {
        let random_message = |run: &mut Self| {
            let length = if run.random.u8(..30) == 0 { 5000 } else { run.random.usize(..200) };
            Some(message(run.pick(true)?.0, vec![run.random.u8(..); length]))
        };
        (0..self.random.u8(1..5)).filter_map(|_| random_message(self)).collect()
    }

    fn change(&mut self) {
        match (self.random.u8(..40), self.pick(true), self.pick(false)) {
            (0, ..) | (_, None, _) => {
                let queue = self.log.add_queue("jobs").unwrap();
                add(&mut self.expected, queue, &[message(queue, "jobs")]);
            }
            (1, Some((queue, _)), _) => {
                self.log.remove_queue(queue);
                self.expected.retain(|_, stored| stored.queue != queue);
            }
            (2, Some(key), _) | (3..9, _, Some(key)) => {
                let state = vec![self.random.u8(..); self.random.usize(..40)];
                self.log.set_state(key, &state);
                self.expected.get_mut(&key.1).unwrap().state = Some(state);
            }
            (9..12, _, Some(key)) => {
                self.log.move_to_back(key, &[]);
                self.expected.get_mut(&key.1).unwrap().has_place = true;
            }
            (12..15, _, Some(key)) => {
                let copies = self.messages();
                add(&mut self.expected, self.log.add(copies.clone(), Some(key)).unwrap(), &copies);
                self.expected.remove(&key.1);
            }
            (.., Some((queue, id))) => {
                self.log.remove(queue, [id]);
                self.expected.remove(&id);
            }
            _ => {}
        }
    }

    fn commit(&mut self) {
        let records = self.messages();
        match publish(&self.log, records.clone()) {
            Ok(first) => {
                add(&mut self.expected, first, &records);
                self.check_power_cuts();
                self.committed = self.expected.clone();
                self.failed.clear();
            }
            Err(_) => {
                self.failed.push(self.expected.clone());
                self.check_power_cuts();
            }
        }
    }

    /// Each power cut since the last check must leave the last commit, or the commit in progress.
    fn check_power_cuts(&mut self) {
        for disk in self.disk.take_power_cuts() {
            self.power_cuts += 1;
            let found = open(&disk).unwrap().1;
            if self.failed.is_empty() {
                assert!(found == self.committed || found == self.expected, "a commit was lost or torn");
                continue;
            }
            // After a failure, removals may be ahead of the other changes. Nothing live may be lost.
            for (id, stored) in self.committed.iter().filter(|(id, _)| self.expected.contains_key(id)) {
                assert_eq!(found.get(id).map(|found| &found.payload), Some(&stored.payload));
            }
        }
    }

    fn step(&mut self) {
        (0..self.random.u8(..7)).for_each(|_| self.change());
        if let Some((queue, id)) = self.pick(false) {
            assert_eq!(read(&self.log, queue, id).unwrap().as_ref(), self.expected.get(&id));
        }
        self.commit();
        if self.random.u8(..5) == 0 {
            compact_fully(&self.log);
            self.check_power_cuts();
        }
    }

    fn restart(&mut self, is_clean: bool) {
        if is_clean {
            self.log.close();
        } else {
            self.disk = self.disk.after_kill();
            self.disk.record_power_cuts(self.random.u64(..));
        }
        let found;
        (self.log, found) = open(&self.disk).unwrap();
        assert!(found == self.expected);
        assert!(is_clean || found.keys().all(|id| *id < self.log.crashed_below));
        self.check_power_cuts();
    }
}

fn add(contents: &mut Contents, first: u64, records: &[NewRecord]) {
    for (id, NewRecord { queue, payload, .. }) in (first..).zip(records.iter().cloned()) {
        contents.insert(id, Stored { queue, payload, state: None, has_place: false });
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LEVERET_POWER_CUT_RUNS").map_or(6, |count| count.parse().unwrap())
}

#[test]
fn a_power_cut_at_any_step_leaves_whole_commits_and_every_confirmed_record() {
    for seed in seeds() {
        let mut run = Run::new(seed);
        for _ in 0..80 {
            run.step();
            match run.random.u8(..24) {
                0 => run.restart(true),
                1 => run.restart(false),
                _ => {}
            }
        }
        assert!(run.power_cuts > 300);
    }
}

#[test]
fn failed_writes_and_syncs_lose_nothing_and_leave_no_refused_record() {
    for seed in seeds() {
        let mut run = Run::new(seed);
        for _ in 0..25 {
            run.disk.fail(run.random.u64(..14), run.random.u64(1..4));
            (0..3).for_each(|_| run.step());
            run.disk.fail(0, 0);
            run.commit();
            assert!(open(&run.disk.after_kill()).unwrap().1 == run.expected);
        }
    }
}

#[test]
fn a_refused_record_is_off_the_disk_before_its_publisher_hears() {
    for successes in 0..20 {
        let (disk, log) = new_log();
        let queue = log.add_queue("jobs").unwrap();
        publish(&log, vec![message(queue, "confirmed")]).unwrap();
        disk.fail(successes, 1);
        let confirmed = (0..2).filter(|_| publish(&log, vec![message(queue, [1; 900])]).is_ok()).count();
        assert_eq!(open(&disk.after_kill()).unwrap().1.len(), 2 + confirmed);
    }
}

#[test]
fn threads_share_syncs_and_read_while_segments_are_compacted() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    let (disk, log) = new_log();
    let (queue, is_done) = (log.add_queue("jobs").unwrap(), AtomicBool::new(false));
    let work = |thread: u8| {
        let mut kept = Vec::new();
        for round in 0..150 {
            let first = publish(&log, vec![message(queue, [thread; 100]); 3]).unwrap();
            log.remove(queue, first + 1..first + 3);
            kept.push(first);
            assert_eq!(read(&log, queue, kept[round / 2]).unwrap().unwrap().payload, [thread; 100]);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                compact_fully(&log);
            }
        });
        let outcomes = [1, 2, 3].map(|thread| scope.spawn(move || work(thread))).map(|thread| thread.join());
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    log.close();
    assert_eq!(open(&disk).unwrap().1.len(), 1 + 3 * 150);
}
