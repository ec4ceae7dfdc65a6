//! leveret gives the answers that a real RabbitMQ gave. Set `LEVERET_CORPUS` to play other recordings.

mod corpus;

use leveret::{Broker, ExchangeKind};

#[test]
fn every_scenario_agrees() {
    for file in corpus::SCENARIO_FILES {
        corpus::play_file(file, |clock| Broker::builder().clock(clock).build().unwrap(), |queue| queue);
    }
}

#[test]
fn every_topic_pattern_matches_the_recorded_keys() {
    let lines = corpus::read("topic_matches");
    let (keys, patterns) = lines.split_first().unwrap();
    let keys: Vec<_> = keys["keys"].as_array().unwrap().iter().map(|key| key.as_str().unwrap()).collect();

    let broker = Broker::builder().capacity(keys.len()).build().unwrap();
    let topics = broker.exchange::<String>("topics").declare(ExchangeKind::Topic).unwrap();
    let mut listeners: Vec<_> =
        patterns.iter().map(|line| topics.listen(line["pattern"].as_str().unwrap()).unwrap()).collect();

    // The first round fills the route cache, and the second reads it.
    for _ in 0..2 {
        topics.publish_batch(keys.iter().map(|key| (key, key.to_string()))).unwrap();
        for (line, listener) in patterns.iter().zip(&mut listeners) {
            let mut got: Vec<_> =
                std::iter::from_fn(|| Some(listener.try_recv().ok()?.into_body())).collect();
            let mut recorded: Vec<String> = serde_json::from_value(line["matches"].clone()).unwrap();
            got.sort();
            recorded.sort();
            assert_eq!(got, recorded, "pattern {}", line["pattern"]);
        }
    }
    println!("topic_matches.jsonl: {} patterns agree on {} keys", patterns.len(), keys.len());
}
