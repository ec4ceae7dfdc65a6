//! A virtual host of one's own, a plain client to look at it with, and a cable that can be cut.

use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};
use std::{env, thread};

use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use leveret::amqp::Bridge;
use leveret::{LinkState, LinkStats};
use tokio::runtime::Runtime;

/// Long enough for a busy machine. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub type Outcome = anyhow::Result<()>;

/// Held for writing by a test that disturbs the whole server.
static SERVER: RwLock<()> = RwLock::new(());

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test through .ci/with-rabbitmq"))
}

/// Another process cannot signal this one, so its effects are polled for.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn stats(bridge: &Bridge) -> LinkStats {
    bridge.links()[0].stats
}

#[track_caller]
pub fn await_state(bridge: &Bridge, state: LinkState) {
    eventually(&format!("every link is {state}"), || bridge.links().iter().all(|link| link.state == state));
}

pub fn run(program: &str, arguments: &[&str]) {
    let output = Command::new(setting(program)).args(arguments).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?} failed");
}

fn put(path: &str, body: serde_json::Value) {
    let request = ureq::put(format!("{}/api/{path}", setting("AMQP_MANAGEMENT_URL")));
    // guest:guest
    request.header("Authorization", "Basic Z3Vlc3Q6Z3Vlc3Q=").send_json(body).unwrap();
}

/// A child process that does not outlive a failed test.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stdout.take().unwrap()).lines().map_while(Result::ok)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Rabbit {
    pub url: String,
    client: Mutex<Option<(Connection, Channel)>>,
    runtime: Runtime,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Rabbit {
    pub fn new() -> Self {
        Self::with(Some(SERVER.read().unwrap_or_else(PoisonError::into_inner)), None)
    }

    /// No other test runs until this is dropped.
    pub fn alone() -> Self {
        Self::with(None, Some(SERVER.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn with(
        _shared: Option<RwLockReadGuard<'static, ()>>,
        _alone: Option<RwLockWriteGuard<'static, ()>>,
    ) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let vhost = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        put(&format!("vhosts/{vhost}"), serde_json::json!({}));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self {
            url: format!("{}/{vhost}", setting("AMQP_URL")),
            client: Mutex::new(None),
            runtime,
            _shared,
            _alone,
        }
    }

    /// Runs `work` on a plain lapin channel, which owes nothing to the bridge.
    pub fn on_channel<R>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<R>) -> R {
        let mut client = self.client.lock().unwrap();
        client.take_if(|(_, channel)| !channel.status().connected());
        let outcome = self.runtime.block_on(async {
            if client.is_none() {
                let connection = Connection::connect(&self.url, Default::default()).await?;
                let channel = connection.create_channel().await?;
                channel.confirm_select(Default::default()).await?;
                *client = Some((connection, channel));
            }
            work(&client.as_ref().unwrap().1).await
        });
        outcome.unwrap()
    }

    /// Sets something of this virtual host's through the management API, at `/api/KIND/VHOST` and `rest`.
    pub fn manage(&self, kind: &str, rest: &str, body: serde_json::Value) {
        put(&format!("{kind}/{}{rest}", self.url.rsplit('/').next().unwrap()), body);
    }

    /// Runs `pika_client.py`, and returns what it prints.
    pub fn pika(&self, arguments: &[&str]) -> Vec<u8> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/amqp/pika_client.py");
        let output = Command::new("python3").args([script, &self.url]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Publishes what lapin cannot. Each message is a body, and the name of some properties in the script.
    pub fn publish_with_pika(&self, queue: &str, messages: &[(&str, &str)]) {
        self.pika(&["publish_odd", queue, &serde_json::to_string(messages).unwrap()]);
    }

    pub fn declare(&self, queue: &str) {
        self.declare_as(queue, "classic");
    }

    pub fn declare_as(&self, queue: &str, queue_type: &str) {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
        self.on_channel(async |channel| channel.queue_declare(queue.into(), durable, arguments).await);
    }

    pub fn publish(&self, exchange: &str, key: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        self.on_channel(async |channel| {
            for body in bodies {
                let (body, properties) = (body.to_string(), BasicProperties::default());
                channel
                    .basic_publish(
                        exchange.into(),
                        key.into(),
                        Default::default(),
                        body.as_bytes(),
                        properties,
                    )
                    .await?;
            }
            channel.wait_for_confirms().await
        });
    }

    /// How many messages are ready, which leaves out those that a consumer has.
    pub fn depth(&self, queue: &str) -> u32 {
        let look = QueueDeclareOptions { passive: true, ..Default::default() };
        self.on_channel(async |channel| channel.queue_declare(queue.into(), look, Default::default()).await)
            .message_count()
    }

    pub fn drain(&self, queue: &str) -> Vec<Delivery> {
        let get =
            async |channel: &Channel| channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await;
        std::iter::from_fn(|| self.on_channel(get)).map(|got| got.delivery).collect()
    }

    pub fn drain_numbers(&self, queue: &str) -> Vec<u32> {
        self.drain(queue).iter().map(|delivery| serde_json::from_slice(&delivery.data).unwrap()).collect()
    }
}

pub fn header(delivery: &Delivery, name: &str) -> String {
    delivery.properties.headers().as_ref().unwrap().inner()[name].as_long_string().unwrap().to_string()
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Condition {
    #[default]
    Whole,
    /// Connections stay open, and what is sent is lost.
    Swallowing,
    Cut,
}

/// A loopback relay to the server.
pub struct Cable {
    pub url: String,
    state: Arc<Mutex<(Condition, Vec<TcpStream>)>>,
}

impl Cable {
    pub fn to(rabbit: &Rabbit) -> Self {
        let server = setting("AMQP_URL").rsplit('@').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = rabbit.url.replace(&server, &listener.local_addr().unwrap().to_string());
        let state = Arc::<Mutex<(Condition, Vec<TcpStream>)>>::default();
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                let (Condition::Whole, Ok(far)) = (state.0, TcpStream::connect(&server)) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&shared));
                    thread::spawn(move || {
                        _ = relay(&from, &to, || shared.lock().unwrap().0 == Condition::Whole);
                        to.shutdown(Shutdown::Both)
                    });
                }
                state.1.extend([near, far]);
            }
        });
        Self { url, state }
    }

    pub fn swallow(&self) {
        self.state.lock().unwrap().0 = Condition::Swallowing;
    }

    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.0 = Condition::Cut;
        state.1.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().0 = Condition::Whole;
    }
}

fn relay(mut from: &TcpStream, mut to: &TcpStream, is_whole: impl Fn() -> bool) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 1 << 16];
    while let count @ 1.. = io::Read::read(&mut from, &mut buffer)? {
        if is_whole() {
            io::Write::write_all(&mut to, &buffer[..count])?;
        }
    }
    Ok(())
}
