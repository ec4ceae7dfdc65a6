//! Durable queues, and what can be wrong with their store.

use leveret::Broker;
use leveret::dashboard::{Controls, Dashboard};

use crate::Outcome;
use crate::browser::Browser;

#[test]
#[ignore = "needs Chromium"]
fn unreadable_and_undeclared_messages_show_and_are_counted_before_a_deletion() -> Outcome {
    let folder = tempfile::tempdir()?;
    let start = || Broker::builder().storage(folder.path()).build();
    let earlier = start()?;
    for (name, count) in [("jobs", 2), ("late", 1), ("old", 3)] {
        let queue = earlier.queue(name).durable().declare()?;
        (0..count).try_for_each(|_| queue.send(String::from("text")).map(drop))?;
    }
    earlier.shutdown(std::time::Duration::ZERO);

    let broker = start()?;
    broker.queue::<u32>("jobs").durable().declare()?.send(7)?;
    let server = Dashboard::new(&broker).controls(Controls::new("sesame")?.delete()).serve(0)?;
    let page = Browser::open(&server.url())?;
    page.expect_part("#storage", "not declared: late (1 message), old (3 messages).")?;
    broker.queue::<String>("late").durable().declare()?;
    page.expect_part("#storage", "not declared: old (3 messages).")?;
    broker.delete_queue("old")?;
    page.expect("#storage p", &[])?;

    page.click("[data-trouble=unreadable]")?;
    page.expect(super::NAMES, &["jobs"])?;
    page.click("#queues .name")?;
    page.expect_part("#detail .facts", "durable")?;
    page.expect_part(".why", "2 stored messages cannot be decoded.")?;
    page.click("[data-action=delete_queue]")?;
    page.expect("#question", &["Delete queue “jobs” and its 3 messages?"])?;
    page.fill("#token", "sesame\n")?;
    page.expect("#toast", &["Deleted the queue and 3 messages."])?;
    page.assert_no_errors()
}

/// A limit on the size of files binds a whole process, so the broker runs in a child: this test again.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Chromium"]
fn a_store_that_cannot_be_written_shows_until_it_recovers() -> Outcome {
    use std::io::{BufRead, BufReader, stdin};
    use std::process::{Command, Stdio};

    const FOLDER: &str = "LEVERET_DASHBOARD_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let broker = Broker::builder().storage(folder).build()?;
        broker.queue("jobs").durable().declare()?.send(7)?;
        let server = Dashboard::new(&broker).controls(Controls::new("sesame")?.purge()).serve(0)?;
        println!("\n{}", server.url());
        return Ok(stdin().read_line(&mut String::new()).map(drop)?);
    }
    let (folder, test) = (tempfile::tempdir()?, std::thread::current());
    let mut child = Command::new("sh")
        .args(["-c", r#"trap "" XFSZ; exec "$0" --ignored --nocapture --exact "$1""#])
        .arg(std::env::current_exe()?)
        .arg(test.name().ok_or("the test has no name")?)
        .env(FOLDER, folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines().map_while(Result::ok);
    let url = lines.find(|line| line.starts_with("http")).ok_or("the child did not start")?;
    let limit_files = |bytes| {
        Command::new("prlimit").args([format!("--pid={}", child.id()), format!("--fsize={bytes}:")]).status()
    };
    let page = Browser::open(&format!("{url}?queue=jobs"))?;

    assert!(limit_files("0")?.success());
    page.click("[data-action=purge]")?;
    page.fill("#token", "sesame\n")?;
    page.expect_part("#storage .bad", "The store cannot be written")?;
    assert!(limit_files("unlimited")?.success());
    page.expect("#storage p", &[])?;
    assert!(child.wait()?.success());
    Ok(())
}
