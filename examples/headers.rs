//! A headers exchange ignores the key, and matches all or any of a binding's pairs.

use leveret::{Broker, ExchangeKind, HeaderMatch};

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let parcels = broker.exchange::<&str>("parcels").declare(ExchangeKind::Headers)?;
    let by_air = parcels.listen(HeaderMatch::all().with("zone", "overseas").with("express", true))?;
    let by_hand = parcels.listen(HeaderMatch::any().with("fragile", true).present("insured_for"))?;

    parcels.message("", "contract").header("zone", "overseas").header("express", true).publish()?;
    parcels.message("", "violin").header("zone", "overseas").header("insured_for", 9000).publish()?;
    parcels.message("", "teapot").header("zone", "local").header("fragile", true).publish()?;
    broker.close();

    for (way, listener) in [("By air", by_air), ("By hand", by_hand)] {
        for parcel in listener {
            println!("{way}: {} ({})", parcel.body(), parcel.headers());
        }
    }
    Ok(())
}
