//! A quorum queue with publisher confirms, on a server of one node at `AMQP_URL`.

use anyhow::{Result, ensure};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties};

use crate::Load;
use crate::timing::{block_on, rate_on_tasks};

/// Each of `tasks` publishes a batch, waits for their confirms, and starts again.
pub fn publish(tasks: usize, load: Load) -> Result<f64> {
    block_on(async {
        let connection =
            Connection::connect(&std::env::var("AMQP_URL")?, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let queue = format!("leveret-bench-{}", std::process::id());
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(queue.as_str().into(), durable, arguments).await?;

        let publish_one = async |_| {
            let (body, persistent) = (load.job().to_cbor(), BasicProperties::default().with_delivery_mode(2));
            let sent = channel.basic_publish(
                "".into(),
                queue.as_str().into(),
                Default::default(),
                &body,
                persistent,
            );
            ensure!(sent.await?.await?.is_ack(), "RabbitMQ refused a message");
            Ok(())
        };
        let publish =
            async || futures_util::future::try_join_all((0..load.jobs).map(publish_one)).await.map(drop);
        let rate = rate_on_tasks(tasks, load.jobs, publish).await;
        channel.queue_delete(queue.as_str().into(), Default::default()).await?;
        connection.close(200, "done".into()).await?;
        rate
    })
}
