//! Against a real server, through its management API.

use leveret::{Broker, HeaderValue, Headers};
use serde_json::{Value, json};

use crate::export::{assert_same_topology, varied};
use crate::{Outcome, options};

/// A virtual host of the server that `.ci/with-rabbitmq` starts.
struct Server {
    api: String,
    vhost: &'static str,
}

pub const GUEST: &str = "Basic Z3Vlc3Q6Z3Vlc3Q=";

pub fn api() -> Outcome<String> {
    Ok(std::env::var("AMQP_MANAGEMENT_URL").map_err(|_| "run this under .ci/with-rabbitmq")? + "/api")
}

impl Server {
    /// Imports `file`, which must create `vhost`.
    fn with(file: &Value, vhost: &'static str) -> Outcome<Self> {
        let server = Self { api: api()?, vhost };
        server.post("definitions", file)?;
        let all = json!({"user": "guest", "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"});
        server.post("definitions", &json!({"permissions": [all]}))?;
        Ok(server)
    }

    fn post(&self, path: &str, body: &Value) -> Outcome<Value> {
        let request = ureq::post(format!("{}/{path}", self.api)).header("authorization", GUEST);
        let mut response = request.config().http_status_as_error(false).build().send_json(body)?;
        let text = response.body_mut().read_to_string()?;
        let hit_a_full_queue = text.contains("Check queue limits");
        assert!(response.status().is_success() || hit_a_full_queue, "{path}: {text}");
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    fn path(&self, section: &str, name: &str, action: &str) -> String {
        let name: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        format!("{section}/{}/{name}/{action}", self.vhost)
    }

    fn publish(&self, exchange: &str, key: &str, headers: &Value, body: u32) -> Outcome {
        let message = json!({
            "routing_key": key, "properties": {"headers": headers},
            "payload": body.to_string(), "payload_encoding": "string",
        });
        self.post(&self.path("exchanges", exchange, "publish"), &message).map(drop)
    }

    fn get(&self, queue: &str, mode: &str, count: usize) -> Outcome<Vec<u32>> {
        let request = json!({"count": count, "ackmode": mode, "encoding": "auto"});
        let messages = self.post(&self.path("queues", queue, "get"), &request)?;
        let body = |message: &Value| Ok(message["payload"].as_str().ok_or("no payload")?.parse()?);
        messages.as_array().ok_or("no list")?.iter().map(body).collect()
    }

    /// Publishes the same messages here and there, and compares every queue. Returns the copies seen.
    fn assert_routes_like(&self, broker: &Broker, messages: &[(&str, &str, Value)]) -> Outcome<usize> {
        for (number, (exchange, key, headers)) in (0_u32..).zip(messages) {
            self.publish(exchange, key, headers, number)?;
            broker.message(exchange, key, number).headers(to_headers(headers)).publish()?;
        }
        let mut copies = 0;
        for queue in broker.queues() {
            let here = broker.queue::<u32>(&queue.name).open()?.take_all();
            let here: Vec<_> = here.into_iter().map(|message| message.into_body()).collect();
            assert_eq!(self.get(&queue.name, "ack_requeue_false", 1000)?, here, "queue {}", queue.name);
            copies += here.len();
        }
        Ok(copies)
    }
}

fn to_headers(object: &Value) -> Headers {
    fn convert(value: &Value) -> HeaderValue {
        match value {
            Value::Bool(value) => (*value).into(),
            Value::Number(n) => n.as_i64().map_or_else(|| n.as_f64().unwrap().into(), Into::into),
            Value::String(text) => text.into(),
            Value::Array(values) => HeaderValue::List(values.iter().map(convert).collect()),
            _ => to_headers(value).into(),
        }
    }
    object.as_object().into_iter().flatten().map(|(name, value)| (name, convert(value))).collect()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn rabbitmq_accepts_an_export_routes_the_same_and_gives_it_back() -> Outcome {
    let broker = varied()?;
    let server =
        Server::with(&serde_json::from_str(&broker.export_definitions("exported").json)?, "exported")?;

    let keys = [
        "order.created",
        "order.cancelled",
        "order.a.b",
        "user.urgent",
        "parcel.shipped",
        "订单.新.华东",
        "metrics.cpu",
        "wait",
        "",
    ];
    let headers = [
        json!({"format": "pdf", "type": "report"}),
        json!({"format": "pdf", "x-tenant": "acme", "confidential": true}),
        json!({"severity": 1, "x-trace": true}),
        json!({"severity": "1", "ratio": 1}),
        json!({"ratio": 1.0, "signed": "by me"}),
        json!({"list": [1, "two"]}),
        json!({"table": {"a": -1}}),
    ];
    let mut messages = Vec::new();
    for exchange in ["events", "orders", "dead-letters", "presence", "amq.topic"] {
        messages.extend(keys.map(|key| (exchange, key, json!({}))));
    }
    for exchange in ["events", "documents", "odd \"name\" \\ ü"] {
        messages.extend(headers.clone().map(|headers| (exchange, "document.new", headers)));
    }
    assert!(server.assert_routes_like(&broker, &messages)? > 40);

    let url = format!("{}/definitions/exported", server.api);
    let (copy, file) = (Broker::new(), ureq::get(url).header("authorization", GUEST).call()?);
    copy.import_definitions(file.into_body().into_reader(), None)?;
    assert_same_topology(&broker, &copy);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn policies_and_limits_mean_the_same_to_both() -> Outcome {
    let queue = |name, arguments| json!({"name": name, "vhost": "limits", "durable": true, "auto_delete": false, "arguments": arguments});
    let policy = |name, priority, definition| json!({"name": name, "vhost": "limits", "pattern": name, "apply-to": "queues", "priority": priority, "definition": definition});
    let file = json!({
        "vhosts": [{"name": "limits"}],
        "queues": [
            queue("short.argument", json!({"x-max-length": 2})),
            queue("short.policy", json!({"x-max-length": 4, "x-overflow": "drop-head"})),
            queue("short.higher", json!({})),
            queue("tries", json!({"x-queue-type": "quorum", "x-delivery-limit": 2})),
        ],
        "policies": [
            policy("^(?!tries)", 0, json!({"max-length": 3, "overflow": "reject-publish"})),
            policy("higher", 1, json!({"message-ttl": 600_000})),
        ],
    });
    let (server, broker) = (Server::with(&file, "limits")?, Broker::new());
    crate::import(&broker, &file)?;

    server.publish("amq.default", "tries", &json!({}), 0)?;
    let mut deliveries = 0;
    while deliveries < 10 && !server.get("tries", "reject_requeue_true", 1)?.is_empty() {
        deliveries += 1;
    }
    assert_eq!(deliveries, options(&broker, "tries").max_attempts);

    for queue in ["short.argument", "short.policy", "short.higher"] {
        let url = format!("bindings/limits/e/amq.fanout/q/{queue}");
        server.post(&url, &json!({}))?;
        broker.bind(queue, "amq.fanout", "")?;
    }
    assert_eq!(server.assert_routes_like(&broker, &vec![("amq.fanout", "", json!({})); 6])?, 2 + 3 + 6);
    Ok(())
}
