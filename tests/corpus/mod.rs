//! Plays recordings of a real RabbitMQ on leveret. `recordings/README.md` gives their format.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use leveret::{
    Binding, Broker, Consumer, DeleteIf, Delivery, Error, ExchangeKind, HeaderMatch, HeaderValue, Headers,
    ManualClock, MatchMode, Overflow, Queue, QueueBuilder, RecvError,
};
use serde_json::{Value, json};

pub const SCENARIO_FILES: [&str; 4] = ["routing", "lifecycle", "delivery", "dead_letter"];

/// The lines of one recording, from the folder `LEVERET_CORPUS` if that is set.
pub fn read(file: &str) -> Vec<Value> {
    let own = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/corpus/recordings");
    let path =
        std::env::var_os("LEVERET_CORPUS").map_or_else(own, PathBuf::from).join(format!("{file}.jsonl"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}

/// Plays each scenario of `file` on a broker from `start`, with `adjust` applied to every queue.
pub fn play_file(
    file: &str,
    start: impl Fn(ManualClock) -> Broker,
    adjust: fn(QueueBuilder<i64>) -> QueueBuilder<i64>,
) {
    let scenarios = read(file);
    let disagreements: Vec<_> = (scenarios.iter())
        .filter_map(|scenario| {
            let clock = ManualClock::new();
            let (deliveries, consumers) = Default::default();
            Player { broker: start(clock.clone()), clock, adjust, deliveries, consumers }.play(scenario).err()
        })
        .collect();
    println!("{file}.jsonl: {} scenarios agree", scenarios.len() - disagreements.len());
    assert!(disagreements.is_empty(), "{} disagree:\n{}", disagreements.len(), disagreements.join("\n"));
}

struct Player {
    broker: Broker,
    clock: ManualClock,
    adjust: fn(QueueBuilder<i64>) -> QueueBuilder<i64>,
    deliveries: HashMap<String, Delivery<i64>>,
    consumers: HashMap<String, Consumer<i64>>,
}

impl Player {
    fn play(mut self, scenario: &Value) -> Result<(), String> {
        let stop = scenario["stop_at"].as_u64().map_or(usize::MAX, |stop| stop as usize);
        for (index, step) in scenario["steps"].as_array().unwrap().iter().enumerate().take(stop) {
            let answer = self.step(step).unwrap_or_else(|error| reply_code(&error).into());
            if answer != step["expect"] {
                return Err(format!("{}, step {index}: {step} gave {answer}", scenario["name"]));
            }
            // On the server no two steps happened at one instant.
            self.pass(Duration::from_micros(1));
        }
        Ok(())
    }

    /// RabbitMQ discards what leveret parks, so that is taken before leveret could try it again.
    fn pass(&self, time: Duration) {
        self.clock.advance(time);
        for queue in self.broker.queues().iter().filter(|queue| queue.stats.parked > 0) {
            drop(self.queue(&queue.name).unwrap().take_parked());
        }
    }

    fn queue(&self, name: &str) -> leveret::Result<Queue<i64>> {
        self.broker.queue(name).open()
    }

    fn step(&mut self, step: &Value) -> leveret::Result<Value> {
        let text = |field: &str| step[field].as_str().unwrap_or_default();
        let (broker, queue, exchange) = (&self.broker, text("queue"), text("exchange"));
        match text("op") {
            "declare_exchange" => self.declare_exchange(exchange, step)?,
            "declare_queue" => self.declare_queue(queue, step)?,
            "bind" => broker.bind(queue, exchange, binding(step))?,
            "unbind" => broker.unbind(queue, exchange, binding(step))?,
            "bind_exchange" => broker.bind_exchange(text("destination"), text("source"), binding(step))?,
            "unbind_exchange" => {
                broker.unbind_exchange(text("destination"), text("source"), binding(step))?
            }
            "delete_exchange" if step["if_unused"] == true => broker.delete_exchange_if_unused(exchange)?,
            "delete_exchange" => broker.delete_exchange(exchange)?,
            "delete_queue" => {
                let removed = match (step["if_unused"] == true, step["if_empty"] == true) {
                    (false, false) => broker.delete_queue(queue),
                    (true, false) => broker.delete_queue_if(queue, DeleteIf::Unused),
                    (false, true) => broker.delete_queue_if(queue, DeleteIf::Empty),
                    (true, true) => broker.delete_queue_if(queue, DeleteIf::UnusedAndEmpty),
                };
                return Ok(removed?.into());
            }
            "purge" => return Ok(self.queue(queue)?.purge()?.into()),
            "publish" => return Ok(self.publish(exchange, text("key"), step)?.into()),
            "get" => {
                let Some(delivery) = self.get(queue)? else { return Ok(Value::Null) };
                let answer = describe(&delivery);
                self.deliveries.insert(text("delivery").into(), delivery);
                return Ok(answer);
            }
            "ack" => self.deliveries.remove(text("delivery")).unwrap().ack(),
            "requeue" => self.deliveries.remove(text("delivery")).unwrap().requeue(),
            "reject" => self.deliveries.remove(text("delivery")).unwrap().reject(),
            "subscribe" => _ = self.consumers.insert(text("consumer").into(), broker.subscribe(queue)?),
            "cancel" => _ = self.consumers.remove(text("consumer")),
            "depth" => return Ok(self.queue(queue)?.stats().ready.into()),
            "drain" => {
                let bodies = std::iter::from_fn(|| self.get(queue).transpose());
                return bodies.map(|delivery| Ok(delivery?.ack_into_body())).collect();
            }
            "sleep_ms" => {
                let (time, slices) =
                    (millis(&step["ms"]).unwrap(), step["ms"].as_u64().unwrap().div_ceil(50));
                (0..slices).for_each(|_| self.pass(time / slices as u32));
                return Ok(Value::Null);
            }
            other => panic!("unknown op {other:?}"),
        }
        Ok("ok".into())
    }

    fn declare_exchange(&self, name: &str, step: &Value) -> leveret::Result<()> {
        let kinds = [ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers];
        let mut exchange = self.broker.exchange::<i64>(name);
        if let Some(alternate) = step["alternate"].as_str() {
            exchange = exchange.alternate(alternate);
        }
        if step["auto_delete"] == true {
            exchange = exchange.auto_delete();
        }
        if step["internal"] == true {
            exchange = exchange.internal();
        }
        exchange.declare(named(kinds, &step["kind"])).map(drop)
    }

    fn declare_queue(&self, name: &str, step: &Value) -> leveret::Result<()> {
        // A classic queue has no delivery limit.
        let mut queue = (self.adjust)(self.broker.queue(name)).max_attempts(u32::MAX);
        if let Some(length) = step["max_length"].as_u64() {
            let rejects = step["overflow"] == "reject-publish";
            queue = queue.capacity(length as usize);
            queue = queue.overflow(if rejects { Overflow::DropNewest } else { Overflow::DropOldest });
        }
        if let Some(ttl) = millis(&step["message_ttl_ms"]) {
            queue = queue.ttl(ttl);
        }
        if let Some(max) = step["max_priority"].as_u64() {
            queue = queue.max_priority(max.try_into().unwrap());
        }
        if let Some(exchange) = step["dead_letter_exchange"].as_str() {
            queue = queue.dead_letter(exchange);
        }
        if let Some(key) = step["dead_letter_key"].as_str() {
            queue = queue.dead_letter_key(key);
        }
        if step["auto_delete"] == true {
            queue = queue.auto_delete();
        }
        queue.declare().map(drop)
    }

    fn publish(&self, exchange: &str, key: &str, step: &Value) -> leveret::Result<&'static str> {
        let mut message = self.broker.message(exchange, key, step["body"].as_i64().unwrap()).mandatory();
        if step["headers"].is_object() {
            message = message.headers(headers(step));
        }
        if let Some(priority) = step["priority"].as_u64() {
            message = message.priority(priority.try_into().unwrap());
        }
        if let Some(ttl) = millis(&step["ttl_ms"]) {
            message = message.ttl(ttl);
        }
        match message.try_publish().map_err(Error::from) {
            Ok(receipt) => Ok(if receipt.dropped > 0 { "rejected" } else { "routed" }),
            Err(Error::Unroutable { .. }) => Ok("unroutable"),
            Err(Error::NotFound(_)) if exchange.is_empty() => Ok("unroutable"),
            Err(error) => Err(error),
        }
    }

    fn get(&self, queue: &str) -> leveret::Result<Option<Delivery<i64>>> {
        match self.queue(queue)?.try_recv() {
            Err(RecvError::Empty) => Ok(None),
            delivery => Ok(Some(delivery?)),
        }
    }
}

fn reply_code(error: &Error) -> &'static str {
    match error {
        Error::NotFound(_) => "not_found",
        Error::Reserved(_) | Error::DefaultExchange | Error::Internal(_) => "access_refused",
        Error::Conflict { .. } | Error::InvalidOption { .. } | Error::InUse(_) | Error::NotEmpty { .. } => {
            "precondition_failed"
        }
        other => panic!("RabbitMQ has no such error: {other}"),
    }
}

fn describe(delivery: &Delivery<i64>) -> Value {
    let mut answer = json!({
        "body": delivery.body(),
        "exchange": delivery.exchange(),
        "key": delivery.routing_key(),
        "redelivered": delivery.redelivered(),
    });
    if !delivery.deaths().is_empty() {
        let deaths = delivery.deaths().iter();
        answer["deaths"] =
            deaths.map(|death| json!({"queue": &*death.queue, "reason": death.reason.to_string(), "count": death.count})).collect();
    }
    answer
}

fn binding(step: &Value) -> Binding {
    let binding = Binding::from(step["key"].as_str().unwrap_or_default());
    if !step["headers"].is_object() {
        return binding;
    }
    let mode =
        named([MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX], &step["match"]);
    let rule =
        headers(step).into_iter().fold(HeaderMatch::new(mode), |rule, (name, value)| rule.with(name, value));
    binding.with_headers(rule)
}

fn headers(step: &Value) -> Headers {
    let value = |value: &Value| match value {
        Value::Bool(value) => HeaderValue::from(*value),
        Value::String(value) => value.into(),
        number => number.as_i64().unwrap().into(),
    };
    step["headers"].as_object().unwrap().iter().map(|(name, json)| (name, value(json))).collect()
}

fn named<V: ToString>(choices: [V; 4], name: &Value) -> V {
    choices.into_iter().find(|choice| *name == choice.to_string()).unwrap()
}

fn millis(value: &Value) -> Option<Duration> {
    value.as_u64().map(Duration::from_millis)
}
