// SPDX-License-Identifier: GPL-2.0

//! Prometheus's text format.

use std::fmt::Display;

pub struct Metric {
    pub name: String,
    kind: &'static str,
    help: String,
    /// The labels and the value of each series.
    samples: Vec<(String, String)>,
}

/// Their values are addresses, numbers and this program's own words, so none needs escaping.
pub fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let pairs = pairs
        .iter()
        .map(|(name, value)| format!("{name}=\"{value}\""));
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}

impl Metric {
    pub fn gauge(
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) -> Self {
        let samples = samples
            .into_iter()
            .map(|(labels, value)| (labels, value.to_string()));
        Self {
            name: name.into(),
            kind: "gauge",
            help: help.into(),
            samples: samples.collect(),
        }
    }

    pub fn counter(
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, u64)>,
    ) -> Self {
        Self {
            kind: "counter",
            ..Self::gauge(name, help, samples)
        }
    }

    /// One of the module's own.
    pub fn of_counter(name: &str, value: u64) -> Self {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let help = format!("The RDS module's counter {name}.");
        Self::counter(
            &format!("rds_{name}_total"),
            &help,
            [(String::new(), value)],
        )
    }

    pub fn lines(&self) -> Vec<String> {
        let Self {
            name,
            kind,
            help,
            samples,
        } = self;
        let head = [
            format!("# HELP {name} {help}"),
            format!("# TYPE {name} {kind}"),
        ];
        let samples = samples
            .iter()
            .map(|(labels, value)| format!("{name}{labels} {value}"));
        head.into_iter().chain(samples).collect()
    }
}

#[test]
fn any_counter_makes_a_valid_metric() {
    let expected = [
        "# HELP rds_a_b__total The RDS module's counter a_b_.",
        "# TYPE rds_a_b__total counter",
        "rds_a_b__total 7",
    ];
    assert_eq!(Metric::of_counter("a\nb{", 7).lines(), expected);
}
