//! Rates, from one reading of the counters to the next.
//!
//! Nothing runs in the background: a dashboard that nobody looks at costs nothing.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::progress::Progress;
use crate::stats::{ExchangeInfo, QueueInfo};
use crate::timer::Time;
use crate::topology::Hub;

/// Readings closer than this, as from two open pages, share their rates.
const SHORTEST_SPAN: Duration = Duration::from_millis(750);

/// After this long with nobody looking, an average would say nothing of the present.
const LONGEST_SPAN: Duration = Duration::from_secs(120);

pub(super) struct Sample {
    pub exchanges: Vec<ExchangeRow>,
    pub queues: Vec<QueueRow>,
    /// Whether there was an earlier reading to compare with. If not, every rate is 0.
    pub has_rates: bool,
}

pub(super) struct ExchangeRow {
    pub info: ExchangeInfo,
    pub publish_rate: f64,
    /// Messages that have come from another exchange.
    pub forward_rate: f64,
    pub out_rate: f64,
    pub unroutable_rate: f64,
}

pub(super) struct QueueRow {
    pub info: QueueInfo,
    pub in_rate: f64,
    pub ack_rate: f64,
    pub retry_rate: f64,
    pub drop_rate: f64,
    pub progress: Progress,
}

#[derive(Default)]
pub(super) struct Sampler {
    last: Option<Time>,
    has_rates: bool,
    exchanges: Tracks<Meter<4>>,
    queues: Tracks<(Meter<4>, Progress)>,
}

/// By the name of an exchange or a queue: the last reading that was kept, and when it was made.
type Tracks<T> = HashMap<String, (T, Time)>;

/// Some counters, and how fast each was rising.
#[derive(Clone, Copy)]
struct Meter<const N: usize> {
    counters: [u64; N],
    rates: [f64; N],
}

/// One reading of everything.
struct Tick {
    now: Time,
    /// Whether this reading replaces the last reading.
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
            let counters =
                [info.stats.published, info.stats.forwarded, info.stats.routed, info.stats.unroutable];
            let meter = tick.follow(&mut self.exchanges, &info.name, |last| tick.measure(last, counters));
            let [publish_rate, forward_rate, out_rate, unroutable_rate] = meter.rates;
            ExchangeRow { info, publish_rate, forward_rate, out_rate, unroutable_rate }
        };
        let exchanges = exchanges.into_iter().map(exchange).collect();
        let queue = |info: QueueInfo| {
            let counters = [info.stats.accepted, info.stats.acked, info.stats.retried, info.stats.dropped];
            let (meter, progress) = tick.follow(&mut self.queues, &info.name, |last| {
                let (meter, progress) = last.unzip();
                let progress =
                    progress.map_or_else(|| Progress::first(&info, now), |last| last.next(&info, now));
                (tick.measure(meter, counters), progress)
            });
            let [in_rate, ack_rate, retry_rate, drop_rate] = meter.rates;
            QueueRow { info, in_rate, ack_rate, retry_rate, drop_rate, progress }
        };
        let queues = queues.into_iter().map(queue).collect();

        if tick.is_kept {
            (self.last, self.has_rates) = (Some(now), seconds.is_some());
            self.exchanges.retain(|_, (_, read_at)| *read_at == now);
            self.queues.retain(|_, (_, read_at)| *read_at == now);
        }
        Sample { exchanges, queues, has_rates: self.has_rates }
    }
}

impl Tick {
    /// Returns the reading to show for `name`. `read` makes a new reading from the last.
    fn follow<T: Copy>(&self, tracks: &mut Tracks<T>, name: &str, read: impl FnOnce(Option<T>) -> T) -> T {
        match tracks.get_mut(name) {
            Some(track) => {
                if self.is_kept {
                    *track = (read(Some(track.0)), self.now);
                }
                track.0
            }
            None if self.is_kept => tracks.entry(name.into()).or_insert((read(None), self.now)).0,
            None => read(None),
        }
    }

    /// An exchange or a queue that is new since the last reading has counted up from 0.
    fn measure<const N: usize>(&self, last: Option<Meter<N>>, counters: [u64; N]) -> Meter<N> {
        let before = last.map_or([0; N], |last| last.counters);
        let seconds = self.seconds.filter(|_| self.is_kept);
        let rate =
            |at: usize| seconds.map_or(0.0, |span| counters[at].saturating_sub(before[at]) as f64 / span);
        Meter { counters, rates: std::array::from_fn(rate) }
    }
}
