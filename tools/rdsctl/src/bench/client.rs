// SPDX-License-Identifier: GPL-2.0

//! The side that makes the load and prints the figures.

use super::{
    control::{with_port, Control, Plan, Progress, DEFAULT_PORT},
    loads::{Link, Workload},
    report::Sample,
    sockets,
    tasks::{Run, Threads},
};
use crate::units;
use anyhow::{bail, ensure, Context, Result};
use clap::{value_parser, Args};
use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::TcpStream,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

const SERVER_WAIT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(20);
const OUT_OF_TURN: &str = "the server spoke out of turn";

#[derive(Args)]
pub struct Options {
    /// Where "rdsctl bench serve" runs
    host: String,
    /// The server's TCP port
    #[arg(short, long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Length of a sample
    #[arg(short, long, value_name = "SECONDS", default_value = "5", value_parser = units::seconds)]
    time: Duration,
    /// Load before the first sample
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = units::seconds)]
    warmup: Duration,
    /// Samples to take, one after the other
    #[arg(short = 'n', long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
    /// Send and receive buffer of each socket, up to net.core.wmem_max and rmem_max
    #[arg(short, long, value_name = "BYTES", default_value = "4M", value_parser = units::bytes)]
    buffer: usize,
    /// Use TCP even if an RDMA device serves the addresses
    #[arg(long)]
    tcp: bool,
    /// Also show how far this node's RDS counters rose in each sample
    #[arg(long)]
    counters: bool,
    /// Print each sample as a line of JSON
    #[arg(long)]
    json: bool,
    /// Say on standard error when setting up is over
    #[arg(short, long)]
    verbose: bool,
}

/// The boundary between two samples.
struct Mark {
    time: Instant,
    counters: BTreeMap<String, u64>,
}

pub fn run(workload: Workload, options: &Options) -> Result<()> {
    let fits = workload.load().bytes_in_flight() <= options.buffer;
    ensure!(fits, "the requests in flight do not fit in --buffer");
    let plan = Plan {
        workload,
        socket_buffer: options.buffer,
        warmup: options.warmup,
        time: options.time,
        samples: options.samples,
        tcp: options.tcp,
    };
    let mut control = Control::new(reach(options)?)?;
    let links = set_up(&mut control, &plan)?;
    plan.workload.load().prime(&links, plan.socket_buffer)?;
    if options.verbose {
        eprintln!("rdsctl: set up; the warm-up begins");
    }
    let samples = measure(&mut control, &plan, links, options.counters)?;
    let mut output = io::stdout().lock();
    for sample in samples {
        if options.json {
            writeln!(output, "{}", serde_json::to_string(&sample)?)?;
        } else {
            writeln!(output, "{sample}")?;
        }
    }
    Ok(())
}

/// Waits a little for a server that is still starting.
fn reach(options: &Options) -> Result<TcpStream> {
    let (host, port) = (options.host.as_str(), options.port);
    let deadline = Instant::now() + SERVER_WAIT;
    loop {
        let result = TcpStream::connect((host, port));
        let refused = matches!(&result, Err(e) if e.kind() == io::ErrorKind::ConnectionRefused);
        if !refused || Instant::now() > deadline {
            return result
                .with_context(|| format!("no \"rdsctl bench serve\" on {host} port {port}"));
        }
        thread::sleep(RETRY_DELAY);
    }
}

fn set_up(control: &mut Control, plan: &Plan) -> Result<Vec<Link>> {
    let sockets = sockets::bind_all(control.local_host()?, plan)?;
    control.send(plan)?;
    let ports = match control.progress()? {
        Progress::Bound { ports } if ports.len() == sockets.len() => ports,
        _ => bail!(OUT_OF_TURN),
    };
    let server = control.peer_host()?;
    sockets::connect(&sockets, server, plan)?;
    let links = sockets.into_iter().zip(ports).map(|(socket, port)| Link {
        socket,
        peer: with_port(server, port),
    });
    Ok(links.collect())
}

fn measure(
    control: &mut Control,
    plan: &Plan,
    links: Vec<Link>,
    with_counters: bool,
) -> Result<Vec<Sample>> {
    let load = plan.workload.load();
    // These sockets discard their queues when they close, so the links outlive the tasks.
    let links: Arc<[Link]> = links.into();
    let run = Arc::new(Run::default());
    let mut threads = Threads::default();
    control.send(&())?;
    for task in load.drive(&links) {
        threads.spawn(task, run.clone())?;
    }

    let (mut marks, mut tallies) = (Vec::new(), Vec::new());
    while tallies.len() < plan.samples as usize {
        match control.progress()? {
            Progress::Warm if marks.is_empty() => {}
            Progress::Sample(tally) if !marks.is_empty() => tallies.push(tally),
            _ => bail!(OUT_OF_TURN),
        }
        let counters = with_counters.then(rds::info::counters).transpose()?;
        marks.push(Mark {
            time: Instant::now(),
            counters: counters.unwrap_or_default(),
        });
        threads.check()?;
    }
    run.stop();
    threads.join()?;
    let Progress::Done = control.progress()? else {
        bail!(OUT_OF_TURN);
    };

    let periods = marks.iter().zip(&marks[1..]);
    let samples = tallies.iter().zip(periods).map(|(tally, (start, end))| {
        let round_trips = run.round_trips(start.time, end.time);
        Sample::new(tally, load.size(), round_trips, rises(start, end))
    });
    samples.collect()
}

fn rises(start: &Mark, end: &Mark) -> BTreeMap<String, u64> {
    let rise = |(name, after): (&String, &u64)| {
        let rise = after.checked_sub(*start.counters.get(name)?)?;
        (rise > 0).then(|| (name.clone(), rise))
    };
    end.counters.iter().filter_map(rise).collect()
}
