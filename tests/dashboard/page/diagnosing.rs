//! What the page says is wrong, and why.

use std::time::Duration;

use leveret::{Backoff, ExchangeKind, Overflow};

use super::VERDICTS;
use crate::browser::Browser;
use crate::{Outcome, timed};

#[test]
#[ignore = "needs Chromium"]
fn a_failing_consumer_and_a_hanging_one_are_marked_and_explained() -> Outcome {
    let (broker, clock, site) = timed()?;
    let mail = broker.queue("mail").backoff(Backoff::fixed(Duration::from_secs(60))).declare()?;
    let video = broker.queue("video").declare()?;
    video.send(0)?;
    let _held = video.try_recv()?;
    let page = Browser::open(&site.0.url())?;
    page.expect("#queues .name", &["mail", "video"])?;

    (0..20).try_for_each(|n| mail.send(n).map(drop))?;
    (0..20).try_for_each(|_| mail.try_recv().map(|delivery| delivery.retry()))?;
    clock.advance(Duration::from_secs(10));
    page.expect("#troubles .badge", &["1 failing", "1 stuck"])?;
    page.expect("#queues tr.failing td:last-child", &["2"])?;
    page.click("#queues [data-name=mail]")?;
    page.expect_part(".why", "100% of recent deliveries failed.")?;
    page.click("#queues [data-name=video]")?;
    page.expect_part(".why", "1 delivery is unsettled, and none has been settled for 10 s.")?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn an_explanation_follows_the_broker() -> Outcome {
    let (broker, _, site) = timed()?;
    let news = broker.exchange::<u8>("news").declare(ExchangeKind::Fanout)?;
    let queue = |name, overflow| broker.queue(name).capacity(1).overflow(overflow).bind(&news, "").declare();
    let _consumers =
        [queue("first", Overflow::DropNewest)?.subscribe()?, queue("strict", Overflow::Block)?.subscribe()?];
    let page = Browser::open(&site.0.url())?;
    page.fill("[name=exchange]", "news\n")?;
    page.expect(VERDICTS, &["2 queues would get it: first, strict"])?;

    news.publish("", 0)?;
    page.expect(
        VERDICTS,
        &[
            "No queue would get it yet. The publisher would wait for room in 1 queue: strict",
            "Then 1 queue would drop it for lack of room: first",
        ],
    )?;
    broker.delete_queue("strict")?;
    page.expect(VERDICTS, &["1 queue would drop it for lack of room: first"])?;
    broker.delete_exchange("news")?;
    page.expect_part("#explanation .bad", "exchange \"news\"")?;
    page.expect("#explanation .name", &[])
}

#[cfg(feature = "amqp")]
#[test]
#[ignore = "needs Chromium and RabbitMQ"]
fn the_table_of_links_follows_a_real_bridge() -> Outcome {
    use leveret::amqp::{Export, Import};

    let url = std::env::var("AMQP_URL").map_err(|_| "run this test through .ci/with-rabbitmq")?;
    let broker = leveret::Broker::new();
    let outbox = broker.queue::<u8>("outbox").max_attempts(1).declare()?;
    let inbox = broker.queue::<u8>("inbox").declare()?;
    let remote = format!("dashboard-{:x}", fastrand::u64(..));
    let bridge = broker.bridge(url).declare_queue(&remote).bind(&remote, "amq.direct", &remote);
    let bridge = bridge.export(Export::new(&outbox, "amq.direct").key(&remote));
    let bridge = bridge.import(Import::to_queue(&remote, &inbox).ack_on_arrival()).connect()?;
    let server = leveret::dashboard::Dashboard::new(&broker).serve(0)?;
    let page = Browser::open(&server.url())?;
    page.expect("#links .name, #links .badge", &["outbox", "connected", "inbox", "connected"])?;

    (0..3).try_for_each(|n| outbox.send(n).map(drop))?;
    page.expect("#links td:nth-child(4)", &["3", "3"])?;
    page.expect_part("#links td:nth-child(2)", &format!("← queue {remote} at amqp://127.0.0.1"))?;
    assert!(!page.texts("body")?.concat().contains("guest"));
    broker.delete_queue("outbox")?;
    page.expect("#links .badge", &["stopped", "connected"])?;
    drop(bridge);
    page.assert_no_errors()
}
