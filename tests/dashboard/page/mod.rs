//! The page, used as a person would.

mod acting;
mod diagnosing;
mod navigating;
#[cfg(feature = "durable")]
mod storage;

use leveret::dashboard::Dashboard;
use leveret::{Broker, ExchangeKind, HeaderMatch};

use crate::Outcome;
use crate::browser::Browser;
use crate::serving::host;

const NAMES: &str = "#queues td:first-child";
const VERDICTS: &str = "#explanation .verdict";

#[test]
#[ignore = "needs Chromium"]
fn it_follows_the_broker_under_a_prefix_and_says_when_it_cannot() -> Outcome {
    let broker = Broker::new();
    let app = axum::Router::new().nest_service("/admin/my.broker", Dashboard::new(&broker).router());
    let (runtime, url) = host(app)?;
    let page = Browser::open(&format!("{url}/admin/my.broker"))?;
    page.expect("#graph", &["Nothing to draw."])?;

    let orders = broker.exchange::<u8>("orders").declare(ExchangeKind::Topic)?;
    orders.bind(&orders, "loop")?;
    broker.queue("audit").bind(&orders, "#.audit").dead_letter("orders").declare()?;
    broker.queue("billing").capacity(2).bind(&orders, "*.paid").declare()?;
    orders.publish_batch([("eu.paid", 1), ("us.paid", 2)])?;
    page.expect("#graph .node .title", &["orders", "audit", "billing"])?;
    page.expect("#queues tr.full .badge", &["full", "stalled"])?;
    page.expect(NAMES, &["billing", "audit"])?;
    page.expect("#charts section:last-child dd", &["2", "0", "0", "0"])?;
    page.wait_until("#charts .line[d*=L]", |lines| lines.len() == 9)?;

    page.click("[data-trouble=full]")?;
    page.expect(NAMES, &["billing"])?;
    page.click("[data-trouble=full]")?;
    page.expect(NAMES, &["billing", "audit"])?;
    page.click("#queues th:first-child button")?;
    page.expect(NAMES, &["audit", "billing"])?;
    page.click("#graph [data-name=billing]")?;
    page.expect("#detail .bindings li", &["*.paid from orders"])?;
    page.expect("[data-action]", &[])?;

    page.click("#exchanges [data-name=orders]")?;
    page.expect("#selected-name", &["orders"])?;
    page.fill("[name=key]", "eu.paid\n")?;
    page.expect(
        VERDICTS,
        &["No queue would get it yet. The publisher would wait for room in 1 queue: billing"],
    )?;
    page.expect("#explanation .missed", &["loop to orders", "#.audit to audit"])?;
    page.expect(".node.lit .title", &["orders", "billing"])?;
    page.fill("[name=headers]", "format=pdf\n")?;
    page.expect_part(VERDICTS, "as a JSON object")?;
    page.assert_no_errors()?;

    drop(runtime);
    page.expect("#status", &["the server does not answer; retrying"])?;
    page.expect_part("#age", " s old")?;
    page.expect(NAMES, &["audit", "billing"])
}

#[test]
#[ignore = "needs Chromium"]
fn names_keys_and_headers_stay_text() -> Outcome {
    const MARKUP: &str = "<i>\"&amp;'</i>";
    let broker = Broker::new();
    let exchange = broker.exchange::<u8>(MARKUP).declare(ExchangeKind::Headers)?;
    broker
        .queue(MARKUP)
        .bind(&exchange, HeaderMatch::all().with(MARKUP, 1.0))
        .dead_letter(MARKUP)
        .declare()?;
    let server = Dashboard::new(&broker).serve(0)?;
    let page = Browser::open(&server.url())?;

    page.expect("td:first-child, .node .title", &[MARKUP; 4])?;
    page.click("#exchanges .name")?;
    page.expect("#detail li", &[&format!("all({MARKUP}=1.0) to {MARKUP}")])?;
    page.fill("[name=headers]", &format!("{}\n", serde_json::json!({MARKUP: 1.0})))?;
    page.expect(".verdict .name", &[MARKUP])?;
    #[cfg(feature = "amqp")]
    {
        let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
        let export = leveret::amqp::Export::new(&broker.queue::<u8>(MARKUP).open()?, MARKUP);
        let _bridge = broker.bridge(format!("amqp://{}", silent.local_addr()?)).export(export).start()?;
        page.expect("#links .name, #links .badge", &[MARKUP, "connecting"])?;
        page.expect_part("#links td:nth-child(2)", MARKUP)?;
    }
    page.expect("i", &[])?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn ten_thousand_queues_make_a_page_of_the_usual_size() -> Outcome {
    let broker = Broker::new();
    let hub = broker.exchange::<u8>("hub").declare(ExchangeKind::Fanout)?;
    for n in 0..10_000 {
        broker.queue(format!("q{n:04}")).bind(&hub, "").declare()?;
    }
    let server = Dashboard::new(&broker).serve(0)?;
    let page = Browser::open(&server.url())?;

    page.click("#queues nav button:last-child")?;
    page.wait_until(NAMES, |names| names.len() == 50 && names[0] == "q0050")?;
    page.click("#exchanges .name")?;
    // The panel moves the form when it opens, and a click at that moment would miss the button.
    page.expect_part("#detail h2", "hub")?;
    page.click("[value=explain]")?;
    page.expect_part(VERDICTS, "10,000 queues would keep it")?;
    assert!(page.texts("body *")?.len() < 3000);

    page.click("#detail h2 button")?;
    page.fill("[name=key]", "another")?;
    page.fill("#filter", "Q7777")?;
    page.expect(NAMES, &["q7777"])?;
    page.expect("#graph .node .title", &["hub", "q7777"])?;
    page.assert_no_errors()
}
