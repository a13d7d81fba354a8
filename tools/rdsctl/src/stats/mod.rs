// SPDX-License-Identifier: GPL-2.0

//! `rdsctl stats`.

mod gauges;
mod metric;

use crate::{
    module,
    output::{self, Column},
};
use anyhow::{ensure, Context, Result};
use clap::Args;
use metric::Metric;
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
    /// Print Prometheus's text format, with gauges of the sockets and of each peer too
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let module = module::require()?;
    let patterns = &options.patterns;
    let is_wanted = |name: &str| patterns.is_empty() || patterns.iter().any(|p| name.contains(p));
    let no_match = || format!("no name contains \"{}\"", patterns.join("\" or \""));
    let mut counters = info::counters().context("cannot read the counters")?;
    if options.prometheus {
        let mut metrics = gauges::all(module)?;
        metrics.extend(
            counters
                .iter()
                .map(|(name, &value)| Metric::of_counter(name, value)),
        );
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
