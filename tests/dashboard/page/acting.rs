//! The controls, and what keeps an operator from a mistake.

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::map_request;
use leveret::dashboard::{Controls, Dashboard};
use leveret::{Broker, ExchangeKind, Queue};

use super::{NAMES, VERDICTS};
use crate::browser::{Browser, ENTER, ESCAPE};
use crate::serving::host;
use crate::{Outcome, agent};

/// A dashboard whose token is "sesame", and its queue "jobs" with two ready messages and a parked one.
fn network() -> Outcome<(Dashboard, Queue<Vec<u8>>)> {
    let broker = Broker::new();
    let orders = broker.exchange("orders").declare(ExchangeKind::Fanout)?;
    let jobs = broker.queue("jobs").bind(&orders, "").declare()?;
    (0..3).try_for_each(|n| jobs.send(vec![n]).map(drop))?;
    jobs.try_recv()?.reject();
    let controls = Controls::new("sesame")?.replay().purge().delete().publish(&orders);
    Ok((Dashboard::new(&broker).controls(controls), jobs))
}

/// Clicks an action's button, and waits for its question.
fn begin(page: &Browser, action: &str, question: &str) -> Outcome {
    page.click(&format!("[data-action={action}]"))?;
    page.expect_part("dialog[open] #question", question)
}

#[test]
#[ignore = "needs Chromium"]
fn a_destructive_question_counts_the_messages_and_defaults_to_cancel() -> Outcome {
    let (dashboard, jobs) = network()?;
    let server = dashboard.serve(0)?;
    let page = Browser::open(&format!("{}?queue=jobs", server.url()))?;
    begin(&page, "replay", "Replay 1 parked message of queue “jobs”?")?;
    page.fill("#token", "sesame\n")?;
    page.expect("#toast .good", &["Replayed 1 message."])?;

    page.click("#freeze")?;
    page.expect("#status", &["frozen"])?;
    jobs.send(vec![])?;
    for (action, question, key) in [
        ("purge", "Purge 4 messages from queue “jobs”?", ENTER),
        ("purge", "4 ready, 0 delayed and 0 parked", ESCAPE),
        ("delete_queue", "Delete queue “jobs” and its 4 messages?", ENTER),
    ] {
        begin(&page, action, question)?;
        page.expect(":focus", &["Cancel"])?;
        page.press(key)?;
        page.expect("dialog[open]", &[])?;
        assert_eq!(page.each::<String>(":focus", "element.dataset.action")?, [action]);
    }
    assert_eq!(jobs.stats().ready, 4);

    begin(&page, "purge", "Purge")?;
    page.click("#go-ahead")?;
    page.expect("#toast .good", &["Purged 4 messages."])?;
    page.expect(".why li", &[])?;
    begin(&page, "delete_queue", "and its 0 messages")?;
    page.expect("#go-ahead", &["Delete"])?;
    page.click("#go-ahead")?;
    page.expect(NAMES, &[])?;
    page.expect_part("#detail", "There is no queue of this name")?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn an_operator_pauses_a_queue_redrives_its_dead_letters_and_resumes_it() -> Outcome {
    let broker = Broker::new();
    let dead = broker.queue::<u8>("dead").declare()?;
    let jobs = broker.queue::<u8>("jobs").dead_letter("").dead_letter_key("dead").declare()?;
    jobs.send(7)?;
    jobs.try_recv()?.reject();
    dead.send(8)?;
    let server = Dashboard::new(&broker).controls(Controls::new("sesame")?.pause().redrive()).serve(0)?;
    let page = Browser::open(&format!("{}?queue=jobs", server.url()))?;

    begin(&page, "pause", "Pause queue “jobs”?")?;
    page.fill("#token", "sesame\n")?;
    page.expect("#queues tr.paused .name", &["jobs"])?;
    page.expect(":focus", &["Resume"])?;

    page.click("#queues [data-name=dead]")?;
    page.expect("#selected-name", &["dead"])?;
    begin(&page, "redrive", "Redrive up to 2 messages from queue “dead”?")?;
    page.press(ENTER)?;
    page.expect("#toast .good", &["Sent 1 message back."])?;
    assert!(jobs.try_recv().is_err());

    page.click("#queues [data-name=jobs]")?;
    begin(&page, "resume", "hand out its 1 ready message?")?;
    page.press(ENTER)?;
    page.expect("#toast .good", &["Resumed the queue."])?;
    assert_eq!((jobs.try_recv()?.ack_into_body(), dead.stats().ready), (7, 1));
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn a_wrong_token_is_cleared_and_spoils_neither_the_next_try_nor_the_hosts_login() -> Outcome {
    let (dashboard, jobs) = network()?;
    let log_in = async |request: Request| match request.headers().get(header::AUTHORIZATION) {
        // "me:pw" in Base64.
        Some(given) if given == "Basic bWU6cHc=" => Ok(request),
        _ => Err((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"admin\"")])),
    };
    let (_runtime, url) = host(dashboard.router().layer(map_request(log_in)))?;
    let page = Browser::open(&url.replace("://", "://me:pw@"))?;
    page.visit(&format!("{url}/?queue=jobs"))?;

    begin(&page, "purge", "Purge 3 messages")?;
    page.fill("#token", "wrong\n")?;
    page.expect("dialog[open] .bad", &["Refused: the token is missing or wrong."])?;
    assert_eq!(page.each::<String>("#token:focus", "element.value")?, [""]);
    assert_eq!((page.texts("#toast p")?.len(), jobs.stats().depth()), (0, 3));

    page.fill("#token", "sesame\n")?;
    page.expect("#toast .good", &["Purged 3 messages."])
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_behind_a_proxy_that_rewrites_the_host() -> Outcome {
    let server = network()?.0.allow_host("localhost").serve(0)?;
    let address = server.address();
    let forward = async move |uri: Uri, mut headers: HeaderMap| {
        headers.remove(header::HOST);
        let request = agent().get(format!("http://{address}{uri}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let answer = tokio::task::block_in_place(|| request.call()).expect("an answer");
        answer.map(|mut body| axum::body::Body::from(body.read_to_vec().expect("a body")))
    };
    let (_runtime, url) = host(axum::Router::new().fallback(forward))?;
    let page = Browser::open(&url.replace("127.0.0.1", "localhost"))?;

    page.expect(NAMES, &["jobs"])?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn publishing_is_offered_at_once_checked_before_the_question_and_answered_in_sight() -> Outcome {
    let (dashboard, jobs) = network()?;
    let server = dashboard.serve(0)?;
    let page = Browser::open(&format!("{}?queue=jobs", server.url()))?;
    page.resize(1440, 700)?;
    page.expect("#publishable button", &["orders"])?;
    page.click("[value=publish]")?;
    page.expect(VERDICTS, &["The exchange “(default)” is not open for test messages."])?;

    page.click("#publishable button")?;
    page.fill("[name=body]", "[1, 2")?;
    page.click("[value=publish]")?;
    page.expect_part(VERDICTS, "Write the body as JSON")?;
    page.expect("dialog[open]", &[])?;

    page.fill("[name=body]", "[1, 2]")?;
    page.click("[value=publish]")?;
    page.fill("#token", "sesame\n")?;
    page.expect(VERDICTS, &["Published to 1 queue."])?;
    assert!(page.is_in_sight(VERDICTS)?);
    assert_eq!(jobs.take_all().pop().map(|message| message.into_body()), Some(vec![1, 2]));
    page.assert_no_errors()
}
