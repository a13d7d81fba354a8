// SPDX-License-Identifier: GPL-2.0

//! What of the crate can be checked only against a module. Takes the address of an RDMA device.

mod asynchronous;
mod blocking;

use std::{env, net::SocketAddr};

fn main() {
    let host = env::args().nth(1).and_then(|host| host.parse().ok());
    let any_port = SocketAddr::new(host.expect("the argument is an address"), 0);
    blocking::check(any_port);
    asynchronous::check(any_port);
    println!("all checks passed");
}
