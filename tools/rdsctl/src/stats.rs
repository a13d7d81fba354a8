// SPDX-License-Identifier: GPL-2.0

//! `rdsctl stats`.

use crate::{
    conns,
    module::{self, Module},
    output::{self, Column},
};
use anyhow::{ensure, Context, Result};
use clap::Args;
use rds::info;

#[derive(Args)]
pub struct Options {
    /// Only those whose names contain one of these
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Leave out the headings
    #[arg(short = 'H', long)]
    no_header: bool,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
    /// Print Prometheus's text format, with the numbers of connections and sockets too
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

struct Metric {
    name: String,
    kind: &'static str,
    help: String,
    /// Labels, which are all this program's own words, and a value.
    samples: Vec<(String, u64)>,
}

pub fn run(options: &Options) -> Result<()> {
    let module = module::require()?;
    let patterns = &options.patterns;
    let is_wanted = |name: &str| patterns.is_empty() || patterns.iter().any(|p| name.contains(p));
    let no_match = || format!("no name contains \"{}\"", patterns.join("\" or \""));
    let mut counters = info::counters().context("cannot read the counters")?;
    if options.prometheus {
        let mut metrics = gauges(module)?;
        metrics.extend(counters.iter().map(|(name, &value)| counter(name, value)));
        metrics.retain(|metric| is_wanted(&metric.name));
        ensure!(!metrics.is_empty(), no_match());
        return output::print_lines(metrics.iter().flat_map(Metric::lines));
    }
    counters.retain(|name, _| is_wanted(name));
    ensure!(!counters.is_empty(), no_match());
    if options.json {
        return output::print_json(&counters);
    }
    let rows = counters
        .into_iter()
        .map(|(name, value)| [name, value.to_string()]);
    let table = output::table([Column::Text("Counter"), Column::Number("Value")], rows);
    output::print_lines(table.into_iter().skip(options.no_header.into()))
}

fn counter(name: &str, value: u64) -> Metric {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    Metric {
        name: format!("rds_{name}_total"),
        kind: "counter",
        help: format!("The RDS module's counter {name}."),
        samples: vec![(String::new(), value)],
    }
}

fn gauges(module: Module) -> Result<Vec<Metric>> {
    let connections = info::connections().context("cannot list the connections")?;
    let sockets = info::sockets().context("cannot list the sockets")?;
    let by_state = conns::STATES.map(|state| {
        let these = connections
            .iter()
            .filter(|each| conns::state_name(each.state) == state);
        (format!("{{state=\"{state}\"}}"), these.count() as u64)
    });
    let gauge = |name: &str, help: &str, samples| Metric {
        name: name.into(),
        kind: "gauge",
        help: help.into(),
        samples,
    };
    let label = format!("{{module=\"{}\"}}", module.name());
    Ok(vec![
        gauge(
            "rds_module_info",
            "The module that serves AF_RDS.",
            vec![(label, 1)],
        ),
        gauge(
            "rds_connections",
            "Connections in this network namespace.",
            by_state.into(),
        ),
        gauge(
            "rds_sockets",
            "Sockets in this network namespace.",
            vec![(String::new(), sockets.len() as u64)],
        ),
    ])
}

impl Metric {
    fn lines(&self) -> Vec<String> {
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
    assert_eq!(counter("a\nb{", 7).lines(), expected);
}
