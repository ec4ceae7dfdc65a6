//! The ways to receive. Each acknowledges every message and tells of its body.

use std::pin::Pin;
use std::time::Duration;

use crossbeam_channel::Sender;
use futures_util::StreamExt;
use leveret::{Message, Queue, RecvError, Workers};

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Iterator,
    Batch,
    Select,
    Listener,
    RecvAsync,
    BatchAsync,
    ConcurrentStream,
    ListenerStream,
    LingeringBatch,
    Handler,
    AsyncHandler,
}

pub const WAYS: [Way; 11] = [
    Way::Iterator,
    Way::Batch,
    Way::Select,
    Way::Listener,
    Way::RecvAsync,
    Way::BatchAsync,
    Way::ConcurrentStream,
    Way::ListenerStream,
    Way::LingeringBatch,
    Way::Handler,
    Way::AsyncHandler,
];

/// It has subscribed, and holds no handle that would keep the broker open.
pub enum Receiver {
    Thread(Box<dyn FnOnce() + Send>),
    Task(Pin<Box<dyn Future<Output = ()> + Send>>),
    Workers(Workers),
}

impl Receiver {
    pub fn new(way: Way, queue: &Queue<u32>, done: Sender<u32>) -> Self {
        let finish = move |body| done.send(body).unwrap();
        let (subscribe, listen) = (|| queue.subscribe().unwrap(), || queue.listen().unwrap());
        match way {
            Way::Iterator => {
                let consumer = subscribe();
                Self::thread(move || consumer.into_iter().for_each(|job| finish(job.ack_into_body())))
            }
            Way::Batch => {
                let mut consumer = subscribe();
                Self::thread(move || {
                    while let Ok(batch) = consumer.recv_batch(2) {
                        batch.bodies().copied().for_each(&finish);
                        batch.ack();
                    }
                })
            }
            Way::Select => {
                let mut consumer = subscribe();
                Self::thread(move || {
                    while consumer.ready().recv().is_ok() {
                        match consumer.try_recv() {
                            Ok(job) => finish(job.ack_into_body()),
                            Err(RecvError::Empty) => {}
                            Err(_) => break,
                        }
                    }
                })
            }
            Way::Listener => {
                let listener = listen();
                Self::thread(move || listener.into_iter().for_each(|job| finish(job.into_body())))
            }
            Way::RecvAsync => {
                let mut consumer = subscribe();
                Self::task(async move {
                    while let Ok(job) = consumer.recv_async().await {
                        finish(job.ack_into_body());
                    }
                })
            }
            Way::BatchAsync => {
                let mut consumer = subscribe();
                Self::task(async move {
                    while let Ok(batch) = consumer.recv_batch_async(2).await {
                        batch.bodies().copied().for_each(&finish);
                        batch.ack();
                    }
                })
            }
            Way::ConcurrentStream => {
                Self::task(subscribe().prefetch(2).for_each_concurrent(None, move |job| {
                    let finish = finish.clone();
                    async move {
                        futures_lite::future::yield_now().await;
                        finish(job.ack_into_body());
                    }
                }))
            }
            Way::ListenerStream => Self::task(listen().for_each(move |job| {
                finish(job.into_body());
                async {}
            })),
            Way::LingeringBatch => {
                let mut consumer = subscribe();
                Self::task(async move {
                    while let Ok(batch) = consumer.recv_batch_within_async(3, Duration::from_secs(60)).await {
                        batch.bodies().copied().for_each(&finish);
                        batch.ack();
                    }
                })
            }
            Way::AsyncHandler => {
                let handlers = queue.handle_async(2, async move |job: &Message<u32>| -> anyhow::Result<()> {
                    futures_lite::future::yield_now().await;
                    finish(*job.body());
                    Ok(())
                });
                Self::task(handlers.unwrap().run())
            }
            Way::Handler => {
                let workers = queue.handle(2, move |job| -> anyhow::Result<()> {
                    finish(*job.body());
                    Ok(())
                });
                Self::Workers(workers.unwrap())
            }
        }
    }

    fn thread(work: impl FnOnce() + Send + 'static) -> Self {
        Self::Thread(Box::new(work))
    }

    fn task(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::Task(Box::pin(work))
    }

    /// Receives until the queue ends.
    pub fn run(self) {
        match self {
            Self::Thread(work) => work(),
            Self::Task(work) => smol::block_on(work),
            Self::Workers(workers) => workers.join(),
        }
    }

    /// Receives for as long as the future is polled. A receiver that would block is only kept.
    pub async fn run_as_task(self) {
        match self {
            Self::Task(work) => work.await,
            Self::Workers(_) | Self::Thread(_) => std::future::pending().await,
        }
    }
}
