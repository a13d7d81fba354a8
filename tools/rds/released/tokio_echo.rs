// SPDX-License-Identifier: GPL-2.0

//! Tokio: the server echoes, and the client sends and receives at once on one thread.
//!
//!     tokio_echo 4000 192.0.2.2
//!     tokio_echo 4000 192.0.2.1 192.0.2.2

mod endpoint;

use endpoint::{Endpoint, Outcome};
use rds::tokio::RdsSocket;
use std::{process::ExitCode, time::Duration};
use tokio::{runtime, time::timeout};

const DATAGRAMS: u8 = 100;
/// Together they are more than the socket buffers hold, so sending alone would never end.
const SIZE: usize = 16 * 1024;
const PATIENCE: Duration = Duration::from_secs(10);

async fn serve(socket: RdsSocket) -> Outcome {
    let mut message = vec![0; 1 << 20];
    loop {
        let (length, client) = socket.recv_from(&mut message).await?;
        socket.send_to(&message[..length], client).await?;
    }
}

async fn ask(socket: RdsSocket) -> Outcome {
    let server = socket.get_ref().peer_addr()?;
    let send = async {
        for number in 0..DATAGRAMS {
            socket.send_to(&[number; SIZE], server).await?;
        }
        Outcome::Ok(())
    };
    let receive = async {
        let mut echo = [0; SIZE];
        for number in 0..DATAGRAMS {
            let (length, _) = timeout(PATIENCE, socket.recv_from(&mut echo)).await??;
            if echo[..length] != [number; SIZE] {
                return Err(format!("echo {number} is not what was sent").into());
            }
        }
        Ok(())
    };
    tokio::try_join!(send, receive)?;
    println!("{DATAGRAMS} datagrams came back in order");
    Ok(())
}

fn main() -> ExitCode {
    endpoint::run(|endpoint| {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            match endpoint {
                Endpoint::Server(socket) => serve(RdsSocket::new(socket)?).await,
                Endpoint::Client(socket) => ask(RdsSocket::new(socket)?).await,
            }
        })
    })
}
