//! What the page says is wrong, and why.

use std::time::Duration;

use leveret::dashboard::{Controls, Dashboard};
use leveret::{Backoff, Broker, ExchangeKind, ManualClock, Overflow};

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
fn a_panel_says_why_messages_were_parked_and_the_token_lists_them() -> Outcome {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build()?;
    let pager = broker.queue("pager").max_attempts(2).declare()?;
    pager.message("private body").id("<i>7</i>").publish()?;
    pager.try_recv()?.with_error("<i>timed out</i>").retry_after(Duration::ZERO);
    let server = Dashboard::new(&broker).controls(Controls::new("sesame")?.replay()).serve(0)?;
    let page = Browser::open(&format!("{}?queue=pager", server.url()))?;
    page.click("[data-failures]")?;
    page.fill("#token", "sesame\n")?;
    page.expect(".failures p", &["The latest retry failed with <i>timed out</i>"])?;

    pager.try_recv()?.with_error("<i>refused</i>").retry();
    clock.advance(Duration::from_secs(300));
    page.expect(".causes li", &["1 failed on every attempt, and the queue has no dead-letter exchange."])?;
    page.expect(
        ".failures li > *",
        &["pager", " · id <i>7</i> · 2 attempts · parked 5 min ago", "<i>refused</i>"],
    )?;
    page.expect("i", &[])?;
    assert!(!page.texts("body")?.concat().contains("private"));

    page.click("[data-action=replay]")?;
    page.click("dialog[open] #go-ahead")?;
    page.expect(".causes li, .failures li", &[])?;
    page.click("[data-failures]")?;
    page.expect(".failures p", &[])?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn a_panel_says_why_a_queue_is_full_or_stalled_and_a_fed_exchange_has_a_rate() -> Outcome {
    let (broker, clock, site) = timed()?;
    let front = broker.exchange::<u8>("front").declare(ExchangeKind::Fanout)?;
    let back = broker.exchange("back").declare(ExchangeKind::Fanout)?;
    back.bind(&front, "")?;
    broker.queue("jobs").capacity(6).bind(&back, "").declare()?;
    let page = Browser::open(&format!("{}?queue=jobs", site.0.url()))?;
    page.expect("#selected-name", &["jobs"])?;

    front.publish_batch([("", 0); 6])?;
    let mut blocked = Box::pin(front.publish_async("", 0));
    assert!(futures_lite::future::block_on(futures_lite::future::poll_once(&mut blocked)).is_none());
    clock.advance(Duration::from_secs(2));
    page.expect_part(
        ".why li.full",
        "holds 6 of 6 messages, and it has no consumer. 1 publisher is blocked.",
    )?;
    page.expect_part(".why li.stalled", "6 messages are ready, and it has no consumer.")?;
    page.expect_part("#graph [data-name=back]", "fanout · 3/s")?;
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
    let broker = Broker::new();
    let outbox = broker.queue::<u8>("outbox").max_attempts(1).declare()?;
    let inbox = broker.queue::<u8>("inbox").declare()?;
    let remote = format!("dashboard-{:x}", fastrand::u64(..));
    let bridge = broker.bridge(url).declare_queue(&remote).bind(&remote, "amq.direct", &remote);
    let bridge = bridge.export(Export::new(&outbox, "amq.direct").key(&remote));
    let bridge = bridge.import(Import::to_queue(&remote, &inbox).ack_on_arrival()).connect()?;
    let server = Dashboard::new(&broker).serve(0)?;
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
