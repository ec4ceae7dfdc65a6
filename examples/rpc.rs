//! Request and reply: a caller waits for a typed answer, and hears at once if none can come.

use std::thread;
use std::time::Duration;

use leveret::{Broker, Failure, Request};

fn main() -> leveret::Result<()> {
    let factorise = Broker::new().queue::<Request<u64, Vec<u64>>>("factorise").declare()?;
    let _workers = factorise.handle(2, |request| {
        let number = *request.body().question();
        if number == 0 {
            return Err(Failure::reject("0 has no prime factors"));
        }
        request.body().reply(factors(number));
        Ok(())
    })?;

    thread::scope(|callers| {
        for number in [600_851_475_143, 360, 1001, 0] {
            let factorise = &factorise;
            callers.spawn(move || match factorise.request(number, Duration::from_secs(10)) {
                Ok(factors) => println!("{number} has the factors {factors:?}"),
                Err(error) => println!("{error}"),
            });
        }
    });
    Ok(())
}

fn factors(mut number: u64) -> Vec<u64> {
    let mut found = Vec::new();
    while number > 1 {
        let factor = (2..=number.isqrt()).find(|trial| number.is_multiple_of(*trial)).unwrap_or(number);
        found.push(factor);
        number /= factor;
    }
    found
}
