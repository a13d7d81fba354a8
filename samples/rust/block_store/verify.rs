// SPDX-License-Identifier: GPL-2.0

//! A load that checks the store: it writes blocks at once, reads them back, and begins again.

use crate::{
    client::Client,
    protocol::{Operation, BLOCK_SIZE},
};
use rds::Buffer;
use std::{
    io::{self, ErrorKind},
    ops::Range,
    sync::Arc,
    thread,
};
use tokio::task::JoinSet;

/// Runs until the standard input ends, and prints the number of each round that has passed.
pub async fn run(client: Arc<Client>, blocks: Range<u64>) -> io::Result<()> {
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    for round in 1.. {
        let checks = blocks
            .clone()
            .map(|block| check(client.clone(), block, round));
        let mut checks = JoinSet::from_iter(checks);
        while let Some(checked) = checks.join_next().await {
            checked??;
        }
        println!("round {round}");
        if input.is_finished() {
            break;
        }
    }
    Ok(())
}

/// Each word has its block, its round and its place.
fn words(block: u64, round: u64) -> impl Iterator<Item = [u8; 8]> {
    (0..).map(move |index: u64| ((block << 40) ^ (round << 16) ^ index).to_be_bytes())
}

async fn check(client: Arc<Client>, block: u64, round: u64) -> io::Result<()> {
    let fill = |buffer: &mut [u8]| {
        for (place, word) in buffer.chunks_exact_mut(8).zip(words(block, round)) {
            place.copy_from_slice(&word);
        }
    };
    repeat(&client, Operation::Write, block, fill).await?;
    let found = repeat(&client, Operation::Read, block, |_| {}).await?;
    let mut pairs = found.chunks_exact(8).zip(words(block, round));
    match pairs.all(|(found, written)| found == written) {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "block {block} is not what was written"
        ))),
    }
}

/// Either request does no harm if it runs twice, so one that the network has failed is sent again.
async fn repeat(
    client: &Client,
    operation: Operation,
    block: u64,
    fill: impl Fn(&mut [u8]),
) -> io::Result<Buffer> {
    loop {
        let mut buffer = Buffer::new(BLOCK_SIZE)?;
        fill(&mut buffer);
        match client.request(operation, block, buffer).await {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::TimedOut | ErrorKind::ConnectionAborted
                ) =>
            {
                eprintln!("block {block}: {error}");
            }
            result => return result,
        }
    }
}
