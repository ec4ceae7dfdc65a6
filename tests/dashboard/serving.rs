use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use leveret::dashboard::Dashboard;
use leveret::{Broker, Error, RecvError};

use crate::{Outcome, Site, agent};

/// Serves `app` until the runtime is dropped, and returns its address.
pub fn host(app: axum::Router) -> Outcome<(tokio::runtime::Runtime, String)> {
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, app).into_future());
    Ok((runtime, url))
}

#[test]
fn it_listens_on_loopback_and_answers_only_to_its_own_names() -> Outcome {
    let site = Site::new(Dashboard::new(&Broker::new()).allow_host("broker.internal"))?;
    assert!(site.0.address().ip().is_loopback());

    for (host, status) in [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("BROKER.internal", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("192.0.2.1", 403),
    ] {
        assert_eq!(site.get("api/state", &[("host", host)])?.0, status, "{host}");
        assert_eq!(site.get("", &[("host", host)])?.0, status, "{host}");
    }
    let own = site.0.url();
    for (origin, status) in [
        (own.trim_end_matches('/'), 200),
        ("http://other.example", 403),
        ("http://127.0.0.1:1", 403),
        ("null", 403),
        ("https://broker.internal", 200),
        ("https://broker.internal.other.example", 403),
        ("http://localhost:1", 403),
    ] {
        assert_eq!(site.get("api/state", &[("origin", origin)])?.0, status, "{origin}");
    }
    Ok(())
}

#[test]
fn an_oversized_body_is_refused_before_it_has_all_been_sent() -> Outcome {
    let site = Site::new(Dashboard::new(&Broker::new()))?;
    let mut stream = TcpStream::connect(site.0.address())?;
    let head = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 1000000000";
    write!(stream, "POST /api/explain HTTP/1.1\r\n{head}\r\n\r\n")?;
    stream.write_all(&vec![b' '; (1 << 20) + 1])?;

    let status = BufReader::new(stream).lines().next().ok_or("no answer")??;
    assert!(status.starts_with("HTTP/1.1 413"), "{status}");
    Ok(())
}

#[test]
fn the_router_works_under_any_prefix() -> Outcome {
    let router = || Dashboard::new(&Broker::new()).router();
    let app = axum::Router::new().nest_service("/admin/broker", router()).nest("/nested", router());
    let (_runtime, url) = host(app)?;

    for (path, base) in [("/admin/broker", "./broker/"), ("/admin/broker/", "./"), ("/nested", "./nested/")] {
        let mut page = agent().get(format!("{url}{path}")).call()?;
        assert!(page.headers()["content-security-policy"].to_str()?.starts_with("default-src 'self'"));
        assert!(page.body_mut().read_to_string()?.contains(&format!("<base href=\"{base}\"")), "{path}");
        for part in ["main.js", "style.css", "api/state"] {
            assert_eq!(
                agent().get(format!("{url}{}/{part}", path.trim_end_matches('/'))).call()?.status(),
                200
            );
        }
    }
    Ok(())
}

#[test]
fn dropping_it_or_shutting_down_frees_the_port() -> Outcome {
    let broker = Broker::new();
    let server = Dashboard::new(&broker).serve(0)?;
    let address = server.address();
    let error = Dashboard::new(&broker).serve(address.port()).expect_err("the port is taken");
    assert!(matches!(error, Error::Start { .. }) && error.to_string().contains(&address.to_string()));

    drop(server);
    Dashboard::new(&broker).serve(address.port())?.detach();
    assert_eq!(agent().get(format!("http://{address}/")).call()?.status(), 200);
    broker.shutdown(Duration::ZERO);
    TcpListener::bind(address)?;
    assert!(matches!(Dashboard::new(&broker).serve(0), Err(Error::Closed)));
    Ok(())
}

#[test]
fn it_does_not_keep_the_broker_open() -> Outcome {
    let broker = Broker::new();
    let mut consumer = broker.queue::<u8>("jobs").declare()?.subscribe()?;
    let site = Site::new(Dashboard::new(&broker))?;
    drop(broker);

    assert!(matches!(consumer.try_recv(), Err(RecvError::Closed)));
    assert_eq!(site.state("")?["closed"], true);
    Ok(())
}

#[tokio::test]
async fn it_can_be_started_and_dropped_inside_a_runtime() -> Outcome {
    assert_eq!(Site::new(Dashboard::new(&Broker::new()))?.get("", &[])?.0, 200);
    Ok(())
}
