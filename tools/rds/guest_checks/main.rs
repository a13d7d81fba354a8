// SPDX-License-Identifier: GPL-2.0

//! What of the crate can be checked only against a module. Takes a local address,
//! and then which checks to run. Without that, it runs those that hold for the C module too.

mod asynchronous;
mod blocking;
mod closing;
mod datagrams;
mod dropped_futures;
mod lending;
mod like_std;
mod like_tokio;
mod pending_error;
mod transfers;

use rds::Transport;
use std::{env, net::SocketAddr};

fn transport(name: &str) -> Transport {
    match name {
        "rdma" => Transport::Rdma,
        "tcp" => Transport::Tcp,
        _ => panic!("there is no transport {name}"),
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let address = |host: &str, port| SocketAddr::new(host.parse().expect("an address"), port);
    let (host, checks) = arguments.split_first().expect("an address");
    let any_port = address(host, 0);
    match checks {
        [] => {
            blocking::check(any_port);
            asynchronous::check(any_port);
        }
        ["read-only"] => lending::check(any_port),
        ["no-read-only"] => lending::check_refusal(any_port),
        ["pending-error"] => pending_error::check(any_port),
        ["closing", absent] => closing::check(any_port, address(absent, 4000)),
        ["like-udp"] => {
            like_std::check(any_port);
            like_tokio::check(any_port);
        }
        ["congestion"] => like_tokio::check_congestion(any_port),
        ["datagrams", module, name, peer, port] => {
            let echo = address(peer, port.parse().expect("a port"));
            datagrams::check(any_port, echo, transport(name), *module == "c");
        }
        ["lacks", name] => datagrams::check_refusal(any_port, transport(name)),
        ["transfers", module] => transfers::check(any_port, *module == "c"),
        ["atomics"] => transfers::check_atomics(any_port, true),
        ["no-atomics"] => transfers::check_atomics(any_port, false),
        ["dropped-futures", absent] => dropped_futures::check(any_port, address(absent, 4000)),
        _ => panic!("there are no checks {checks:?}"),
    }
    println!("all checks passed");
}
