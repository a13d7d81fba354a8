// SPDX-License-Identifier: GPL-2.0

//! `rdsctl top`.

mod sample;
mod terminal;
mod view;

use crate::{output, units};
use anyhow::{ensure, Result};
use clap::{value_parser, Args};
use sample::Sample;
use std::{
    io::{self, IsTerminal},
    thread,
    time::{Duration, Instant},
};
use terminal::{Input, Terminal};
use view::View;

#[derive(Args)]
pub struct Options {
    /// Time between updates
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = units::seconds)]
    delay: Duration,
    /// Stop after this many updates
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// Print each update in full, for a pipe or a file
    #[arg(short, long)]
    batch: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let (first, updates) = (Sample::take()?, options.iterations.unwrap_or(u64::MAX));
    if options.batch {
        return print(first, updates, options.delay);
    }
    ensure!(
        io::stdout().is_terminal(),
        "the output is not a terminal: use --batch"
    );
    watch(first, updates, options.delay)
}

fn print(mut last: Sample, updates: u64, delay: Duration) -> Result<()> {
    for _ in 0..updates {
        thread::sleep(delay);
        let sample = Sample::take()?;
        let lines = View::new(&sample, Some(&last))
            .lines(usize::MAX)
            .into_iter();
        output::print_lines(lines.map(|line| line.text).chain([String::new()]))?;
        last = sample;
    }
    Ok(())
}

fn watch(first: Sample, updates: u64, delay: Duration) -> Result<()> {
    let terminal = Terminal::open()?;
    let (mut view, mut last) = (View::new(&first, None), Some(first));
    for _ in 0..updates {
        let due = Instant::now() + delay;
        loop {
            terminal.draw(&view)?;
            match terminal.input_by(due) {
                Input::Resized => {}
                Input::Refresh => break,
                Input::Quit => return Ok(()),
            }
        }
        // The module may be unloaded and loaded again meanwhile.
        let sample = Sample::take();
        view = match &sample {
            Ok(sample) => View::new(sample, last.as_ref()),
            Err(error) => View::of_error(error),
        };
        last = sample.ok();
    }
    // As with top(1), the last update stays to be read.
    let lines = Terminal::fit(&view);
    drop(terminal);
    output::print_lines(lines.into_iter().map(|line| line.text))
}
