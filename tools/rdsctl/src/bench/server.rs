// SPDX-License-Identifier: GPL-2.0

//! The side that answers and counts.

use super::{
    control::{Control, Plan, Progress, Tally, DEFAULT_PORT},
    sockets,
    tasks::{Meter, Threads},
};
use anyhow::{Context, Result};
use clap::Args;
use std::{io, net::TcpListener, sync::Arc, thread, time::Instant};

#[derive(Args)]
pub struct Options {
    /// The local name or address to serve on
    host: String,
    /// TCP port to listen on
    #[arg(short, long, default_value_t = DEFAULT_PORT)]
    port: u16,
}

pub fn run(options: &Options) -> Result<()> {
    let listener = TcpListener::bind((options.host.as_str(), options.port))
        .with_context(|| format!("cannot listen on {} port {}", options.host, options.port))?;
    // One client at a time, since two would spoil each other's figures.
    loop {
        let (stream, client) = listener.accept()?;
        let mut control = Control::new(stream)?;
        if let Err(error) = serve(&mut control) {
            eprintln!("rdsctl: serving {client}: {error:#}");
            // The client may be gone.
            let _ = control.send(&Progress::Failed(format!("{error:#}")));
        }
    }
}

fn serve(control: &mut Control) -> Result<()> {
    let plan: Plan = control.receive()?;
    let load = plan.workload.load();
    crate::units::check_message_size(load.size())?;
    let sockets = sockets::bind_all(control.local_host()?, &plan)?;
    let ports = sockets.iter().map(|socket| Ok(socket.local_addr()?.port()));
    let ports = ports.collect::<io::Result<_>>()?;
    control.send(&Progress::Bound { ports })?;

    let mut threads = Threads::default();
    let mut meters = Vec::new();
    for task in load.answer(sockets) {
        let meter = Arc::new(Meter::default());
        threads.spawn(task, meter.clone())?;
        meters.push(meter);
    }
    let read = || (Instant::now(), meters.iter().map(|m| m.read()).sum::<u64>());

    control.receive::<()>()?;
    thread::sleep(plan.warmup);
    control.send(&Progress::Warm)?;
    for _ in 0..plan.samples {
        let (start, before) = read();
        thread::sleep(plan.time);
        let (end, after) = read();
        threads.check()?;
        control.send(&Progress::Sample(Tally {
            messages: after - before,
            elapsed: end - start,
        }))?;
    }
    threads.join()?;
    control.send(&Progress::Done)
}
