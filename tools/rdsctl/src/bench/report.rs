// SPDX-License-Identifier: GPL-2.0

//! The figures of one sample, as text and as JSON.

use super::control::Tally;
use anyhow::{ensure, Result};
use serde::Serialize;
use std::{collections::BTreeMap, fmt, time::Duration};

#[derive(Serialize)]
pub struct Sample {
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    bytes_per_second: f64,
    ns_per_message: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    round_trips: Option<RoundTrips>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counters: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct RoundTrips {
    count: usize,
    p50_ns: u128,
    p90_ns: u128,
    p99_ns: u128,
    max_ns: u128,
}

impl Sample {
    pub fn new(
        tally: &Tally,
        size: usize,
        round_trips: Vec<Duration>,
        counters: BTreeMap<String, u64>,
    ) -> Result<Self> {
        ensure!(tally.messages > 0, "the server got nothing in a sample");
        let seconds = tally.elapsed.as_secs_f64();
        let rate = tally.messages as f64 / seconds;
        Ok(Self {
            messages: tally.messages,
            seconds,
            messages_per_second: rate,
            bytes_per_second: rate * size as f64,
            ns_per_message: 1e9 / rate,
            round_trips: RoundTrips::new(round_trips),
            counters,
        })
    }
}

impl RoundTrips {
    fn new(mut times: Vec<Duration>) -> Option<Self> {
        times.sort_unstable();
        let count = times.len();
        let nearest_rank = |percent: usize| times[(count * percent).div_ceil(100) - 1].as_nanos();
        (count > 0).then(|| Self {
            count,
            p50_ns: nearest_rank(50),
            p90_ns: nearest_rank(90),
            p99_ns: nearest_rank(99),
            max_ns: nearest_rank(100),
        })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} messages in {:.3} s: {:.0} /s, {:.2} MB/s, {:.0} ns each",
            self.messages,
            self.seconds,
            self.messages_per_second,
            self.bytes_per_second / 1e6,
            self.ns_per_message,
        )?;
        if let Some(trips) = &self.round_trips {
            write!(f, "\n{} round trips, in us:", trips.count)?;
            let times = [trips.p50_ns, trips.p90_ns, trips.p99_ns, trips.max_ns];
            for (name, time) in ["p50", "p90", "p99", "max"].iter().zip(times) {
                write!(f, " {name} {:.1}", time as f64 / 1e3)?;
            }
        }
        for (name, rise) in &self.counters {
            let each = *rise as f64 / self.messages as f64;
            write!(f, "\n  {name:32} {rise:12} {each:12.3} each")?;
        }
        Ok(())
    }
}

#[test]
fn percentiles_take_the_nearest_rank() {
    let times = |count| (1..=count).rev().map(Duration::from_nanos).collect();
    let many = RoundTrips::new(times(201)).unwrap();
    assert_eq!((many.p50_ns, many.p99_ns, many.max_ns), (101, 199, 201));
    assert_eq!(RoundTrips::new(times(1)).unwrap().p50_ns, 1);
    assert!(RoundTrips::new(times(0)).is_none());
}

#[test]
fn json_keys_stay() {
    let elapsed = Duration::from_secs(1);
    let tally = Tally {
        messages: 2,
        elapsed,
    };
    let sample = Sample::new(
        &tally,
        8,
        vec![Duration::from_nanos(5)],
        [("name".into(), 3)].into(),
    );
    let expected = serde_json::json!({
        "messages": 2,
        "seconds": 1.0,
        "messages_per_second": 2.0,
        "bytes_per_second": 16.0,
        "ns_per_message": 5e8,
        "round_trips": {"count": 1, "p50_ns": 5, "p90_ns": 5, "p99_ns": 5, "max_ns": 5},
        "counters": {"name": 3},
    });
    assert_eq!(serde_json::to_value(sample.unwrap()).unwrap(), expected);
}
