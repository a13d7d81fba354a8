// SPDX-License-Identifier: GPL-2.0

//! What of the crate can be checked only against a module. Takes the address of an RDMA device,
//! and then which checks to run. Without that, it runs those that hold for the C module too.

mod asynchronous;
mod blocking;
mod closing;
mod lending;
mod pending_error;

use std::{env, net::SocketAddr};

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
        _ => panic!("there are no checks {checks:?}"),
    }
    println!("all checks passed");
}
