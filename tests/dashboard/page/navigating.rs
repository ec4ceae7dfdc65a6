//! Getting around by phone, by keyboard and by the address.

use leveret::dashboard::{Controls, Dashboard};
use leveret::{Broker, ExchangeKind};

use super::NAMES;
use crate::Outcome;
use crate::browser::{Browser, ENTER, ESCAPE};

const PANEL: &str = "#selection:not([hidden]) #selected-name";

/// WCAG's ratio between the colour of `element` and the white or dark card behind it.
const CONTRAST: &str = "{
    const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    const light = (colour) => {
        const [red, green, blue] = colour.match(/\\d+/g).map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const card = getComputedStyle(element.closest('section')).backgroundColor;
    const ratio = light(card) / light(getComputedStyle(element).color);
    return Math.max(ratio, 1 / ratio);
}";

#[test]
#[ignore = "needs Chromium"]
fn a_phone_shows_the_tapped_queue_and_does_not_scroll_sideways() -> Outcome {
    let broker = Broker::new();
    let hub = broker.exchange::<u8>("hub").declare(ExchangeKind::Fanout)?;
    for n in 0..60 {
        broker.queue(format!("{}.{n:02}", "long".repeat(30))).capacity(1).bind(&hub, "").declare()?;
    }
    hub.publish("", 0)?;
    let controls = Controls::new("sesame")?.purge().delete().publish(&hub);
    let server = Dashboard::new(&broker).controls(controls).serve(0)?;
    let page = Browser::open(&server.url())?;
    page.resize(360, 640)?;

    page.click("#queues tr:last-child .name")?;
    page.expect_part(PANEL, ".49")?;
    assert!(page.is_in_sight("#detail h2 button")? && page.is_in_sight(".why .full.verdict")?);
    assert_eq!(
        page.each::<bool>("html, #selection", "element.scrollWidth > element.clientWidth")?,
        [false; 2]
    );
    let is_small = "{
        const { width, height } = element.getBoundingClientRect();
        return element.checkVisibility() && Math.min(width, height) < 43.9 ? element.outerHTML : '';
    }";
    assert_eq!(page.each::<String>("a, button, input, textarea, .node", is_small)?.concat(), "");
    assert!(page.each::<f64>(".zero", CONTRAST)?.into_iter().reduce(f64::min) >= Some(4.5));
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn the_focus_stays_with_its_queue_and_goes_into_the_panel_and_back() -> Outcome {
    let broker = Broker::new();
    let declare = |name| broker.queue::<u8>(name).declare();
    let (_, b, c) = (declare("a")?, declare("b")?, declare("c")?);
    let server = Dashboard::new(&broker).serve(0)?;
    let page = Browser::open(&server.url())?;

    page.click("#queues [data-name=b]")?;
    page.expect("#selection:focus #selected-name", &["b"])?;
    page.press(ESCAPE)?;
    page.expect(PANEL, &[])?;
    for (queue, order) in [(&b, ["b", "a", "c"]), (&c, ["b", "c", "a"]), (&c, ["c", "b", "a"])] {
        queue.send(0)?;
        page.expect(NAMES, &order)?;
        page.expect(":focus", &["b"])?;
    }
    page.press(ENTER)?;
    page.expect("#selection:focus #selected-name", &["b"])?;
    page.assert_no_errors()
}

#[test]
#[ignore = "needs Chromium"]
fn back_closes_the_panel_and_an_address_that_finds_nothing_says_so() -> Outcome {
    let broker = Broker::new();
    broker.queue::<u8>("idle").declare()?;
    broker.queue::<u8>("waiting").declare()?.send(0)?;
    let server = Dashboard::new(&broker).serve(0)?;
    let page = Browser::open(&server.url())?;
    page.click("#queues [data-name=idle]")?;
    page.expect(PANEL, &["idle"])?;
    page.back()?;
    page.expect(PANEL, &[])?;

    page.click("[data-trouble=stalled]")?;
    page.fill("#filter", "idle")?;
    page.expect_part("#queues .empty", "No queue is marked “stalled” and has “idle” in its name.")?;
    page.click("#queues .empty button")?;
    page.expect(NAMES, &["idle"])?;

    page.visit(&format!("{}?queue=nope&queue_sort=depth", server.url()))?;
    page.expect_part("#toast .bad", "cannot sort by \"depth\"")?;
    page.expect(NAMES, &["waiting", "idle"])?;
    page.expect_part("#detail", "There is no queue of this name")
}
