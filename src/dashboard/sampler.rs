//! Rates and signs of trouble, from one reading of the counters to the next.
//!
//! Nothing runs in the background: a dashboard that nobody looks at costs nothing.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::stats::{ExchangeInfo, QueueInfo};
use crate::timer::Time;
use crate::topology::Hub;

/// Readings closer than this, as from two open pages, share their rates.
const SHORTEST_SPAN: Duration = Duration::from_millis(750);

/// After this long with nobody looking, an average would say nothing of the present.
const LONGEST_SPAN: Duration = Duration::from_secs(120);

/// How long a queue's consumers may settle nothing before it counts as stalled.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Sample {
    pub exchanges: Vec<ExchangeRow>,
    pub queues: Vec<QueueRow>,
    /// Whether there was an earlier reading to compare with. If not, every rate is 0.
    pub has_rates: bool,
}

pub(super) struct ExchangeRow {
    pub info: ExchangeInfo,
    pub in_rate: f64,
    pub out_rate: f64,
    pub unroutable_rate: f64,
}

pub(super) struct QueueRow {
    pub info: QueueInfo,
    pub in_rate: f64,
    pub ack_rate: f64,
    is_dropping: bool,
    is_stalled: bool,
}

impl QueueRow {
    /// Worst first.
    pub const TROUBLES: [&str; 3] = ["full", "stalled", "parked"];

    /// Whether it is in each of the [`TROUBLES`](Self::TROUBLES).
    pub fn troubles(&self) -> [bool; 3] {
        let stats = &self.info.stats;
        let is_full = stats.depth() >= stats.capacity
            || self.is_dropping
            || stats.blocked_publishers > 0
            || stats.max_weight.is_some_and(|limit| stats.weight >= limit);
        [is_full, self.is_stalled, stats.parked > 0]
    }
}

#[derive(Default)]
pub(super) struct Sampler {
    last: Option<Time>,
    has_rates: bool,
    exchanges: Tracks<3>,
    queues: Tracks<4>,
}

type Tracks<const N: usize> = HashMap<String, Track<N>>;

/// Some counters of one exchange or queue, at the last reading that was kept.
#[derive(Clone, Copy)]
struct Track<const N: usize> {
    counters: [u64; N],
    rates: [f64; N],
    /// For a queue, when it was last seen to be empty or to make progress.
    well_at: Time,
    seen_at: Time,
}

/// One reading of everything.
struct Tick {
    now: Time,
    /// Whether it replaces the last.
    is_kept: bool,
    seconds: Option<f64>,
}

impl Sampler {
    /// Reading a queue may expire its messages and so run the user's code, so it is done unlocked.
    pub fn sample(sampler: &Mutex<Self>, hub: &Hub) -> Sample {
        let (exchanges, queues) = (hub.exchanges(), hub.queues());
        sampler.lock().compare(hub.services.clocks.timer().now(), exchanges, queues)
    }

    fn compare(&mut self, now: Time, exchanges: Vec<ExchangeInfo>, queues: Vec<QueueInfo>) -> Sample {
        let span = self.last.map(|last| now.since(last));
        let seconds = span.filter(|span| *span <= LONGEST_SPAN).map(|span| span.as_secs_f64());
        let tick = Tick { now, is_kept: span.is_none_or(|span| span >= SHORTEST_SPAN), seconds };

        let exchange = |info: ExchangeInfo| {
            let counters = [info.stats.published, info.stats.routed, info.stats.unroutable];
            let [in_rate, out_rate, unroutable_rate] =
                tick.follow(&mut self.exchanges, &info.name, counters, true).rates;
            ExchangeRow { info, in_rate, out_rate, unroutable_rate }
        };
        let exchanges = exchanges.into_iter().map(exchange).collect();
        let queue = |info: QueueInfo| {
            let stats = &info.stats;
            let settled =
                stats.acked + stats.discarded + stats.dead_lettered + stats.retried + stats.parked as u64;
            let counters = [stats.accepted, stats.acked, stats.dropped, settled];
            let track = tick.follow(&mut self.queues, &info.name, counters, stats.ready == 0);
            let [in_rate, ack_rate, drop_rate, settle_rate] = track.rates;
            let is_stalled = stats.ready > 0
                && match stats.consumers {
                    // With a time to live, a queue that nobody reads may well be meant as a delay.
                    0 => settle_rate == 0.0 && info.options.ttl.is_none(),
                    _ => now.since(track.well_at) >= PATIENCE,
                };
            QueueRow { info, in_rate, ack_rate, is_dropping: drop_rate > 0.0, is_stalled }
        };
        let queues = queues.into_iter().map(queue).collect();

        if tick.is_kept {
            (self.last, self.has_rates) = (Some(now), seconds.is_some());
            self.exchanges.retain(|_, track| track.seen_at == now);
            self.queues.retain(|_, track| track.seen_at == now);
        }
        Sample { exchanges, queues, has_rates: self.has_rates }
    }
}

impl Tick {
    /// Progress is a change in the last of the counters.
    fn follow<const N: usize>(
        &self,
        tracks: &mut Tracks<N>,
        name: &str,
        counters: [u64; N],
        is_at_rest: bool,
    ) -> Track<N> {
        let new = Track { counters: [0; N], rates: [0.0; N], well_at: self.now, seen_at: self.now };
        if !self.is_kept {
            return tracks.get(name).copied().unwrap_or(new);
        }
        let track = match tracks.get_mut(name) {
            Some(track) => track,
            None => tracks.entry(name.into()).or_insert(new),
        };
        if is_at_rest || self.seconds.is_none() || counters.last() != track.counters.last() {
            track.well_at = self.now;
        }
        let rate = |at: usize| {
            self.seconds.map_or(0.0, |span| counters[at].saturating_sub(track.counters[at]) as f64 / span)
        };
        *track = Track { counters, rates: std::array::from_fn(rate), seen_at: self.now, ..*track };
        *track
    }
}
