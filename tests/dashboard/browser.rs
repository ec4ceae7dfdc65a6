//! Just enough of the WebDriver protocol to use a page in headless Chromium.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Outcome, agent};

const PATIENCE: Duration = Duration::from_secs(30);

/// WebDriver's codes for keys.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// A browser takes hundreds of megabytes, so one runs at a time.
static TURN: Mutex<()> = Mutex::new(());

pub struct Browser {
    _turn: MutexGuard<'static, ()>,
    driver: Child,
    /// The driver's address and, once there is one, the session's.
    url: String,
}

impl Browser {
    pub fn open(page: &str) -> Outcome<Self> {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let driver = driver.map_err(|cause| format!("cannot run chromedriver: {cause}; install it"))?;
        let mut browser = Self { _turn: turn, driver, url: String::new() };
        let mut output = BufReader::new(browser.driver.stdout.take().ok_or("no output")?);
        let port =
            |line: String| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned());
        let port =
            (&mut output).lines().map_while(Result::ok).find_map(port).ok_or("chromedriver did not start")?;
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        browser.url = format!("http://127.0.0.1:{port}/session");

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1440,1000",
        ];
        // Chromium's sandbox does not start for root.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            flags.push("--no-sandbox");
        }
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.url += &format!("/{}", session["sessionId"].as_str().ok_or("no session")?);
        browser.command("/timeouts", json!({"implicit": PATIENCE.as_millis() as u64}))?;
        browser.visit(page)?;
        Ok(browser)
    }

    fn command(&self, path: &str, parameters: Value) -> Outcome<Value> {
        let mut response = agent().post(format!("{}{path}", self.url)).send_json(parameters)?;
        let value = response.body_mut().read_json::<Value>()?["value"].take();
        if response.status().is_success() {
            Ok(value)
        } else {
            Err(format!("{path}: {}", value["message"]).into())
        }
    }

    pub fn visit(&self, page: &str) -> Outcome {
        self.command("/url", json!({"url": page})).map(drop)
    }

    pub fn back(&self) -> Outcome {
        self.command("/back", json!({})).map(drop)
    }

    /// A window cannot be made as narrow as a phone, so the screen is emulated.
    pub fn resize(&self, width: u32, height: u32) -> Outcome {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.command("/goog/cdp/execute", command).map(drop)
    }

    /// Presses a key on whatever has the focus.
    pub fn press(&self, key: &str) -> Outcome {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.command("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}))
            .map(drop)
    }

    /// Evaluates `expression` for each `element` that `selector` finds.
    pub fn each<T: DeserializeOwned>(&self, selector: &str, expression: &str) -> Outcome<Vec<T>> {
        let script =
            format!("return [...document.querySelectorAll(arguments[0])].map(element => {expression})");
        Ok(serde_json::from_value(
            self.command("/execute/sync", json!({"script": script, "args": [selector]}))?,
        )?)
    }

    /// Whether the middle of the element is on the screen, with nothing over it.
    pub fn is_in_sight(&self, selector: &str) -> Outcome<bool> {
        let is_on_top = "{
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }";
        Ok(self.each::<bool>(selector, is_on_top)? == [true])
    }

    fn on_element(&self, selector: &str, action: &str, parameters: Value) -> Outcome {
        let found = self.command("/element", json!({"using": "css selector", "value": selector}))?;
        let id = found.as_object().and_then(|found| found.values().next()?.as_str()).ok_or("no element")?;
        self.command(&format!("/element/{id}/{action}"), parameters).map(drop)
    }

    pub fn click(&self, selector: &str) -> Outcome {
        self.on_element(selector, "click", json!({}))
    }

    pub fn fill(&self, selector: &str, text: &str) -> Outcome {
        self.on_element(selector, "clear", json!({}))?;
        self.on_element(selector, "value", json!({"text": text}))
    }

    pub fn texts(&self, selector: &str) -> Outcome<Vec<String>> {
        self.each(selector, "element.textContent")
    }

    /// Waits until the elements that `selector` finds have these texts.
    pub fn expect(&self, selector: &str, expected: &[&str]) -> Outcome {
        self.wait_until(selector, |texts| texts == expected)
    }

    /// Waits until the elements that `selector` finds have `part` in their text.
    pub fn expect_part(&self, selector: &str, part: &str) -> Outcome {
        self.wait_until(selector, |texts| texts.concat().contains(part))
    }

    pub fn wait_until(&self, selector: &str, holds: impl Fn(&[String]) -> bool) -> Outcome {
        let start = Instant::now();
        loop {
            match self.texts(selector)? {
                texts if holds(&texts) => return Ok(()),
                texts if start.elapsed() > PATIENCE => {
                    return Err(format!("{selector} shows {texts:?}").into());
                }
                _ => thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// Fails if a script has thrown, a request has failed, or the page has broken its own policy.
    pub fn assert_no_errors(&self) -> Outcome {
        assert_eq!(self.command("/se/log", json!({"type": "browser"}))?, json!([]));
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = agent().delete(&self.url).call();
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
