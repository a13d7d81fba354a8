// SPDX-License-Identifier: GPL-2.0

//! Binding and connecting.

use super::RdsSocket;
use crate::Transport;
use std::{
    future::Future,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6},
    pin::Pin,
};
use tokio::net::{lookup_host, ToSocketAddrs};

type Binding<'a> = Pin<Box<dyn Future<Output = io::Result<RdsSocket>> + Send + 'a>>;

/// What [`RdsSocket::bind`] takes: any address that Tokio's `bind` does.
///
/// A `SocketAddr` is bound at once. Everything else gives a future, since it may be a name that has
/// to be looked up. So does a `&SocketAddr`.
///
/// ```no_run
/// # async fn f() -> std::io::Result<()> {
/// fn bind<A: rds::tokio::BindAddress>(address: A) -> A::Output {
///     rds::tokio::RdsSocket::bind(address)
/// }
/// let by_name = bind("node1:4000").await?;
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(note = "pass a reference to a generic `ToSocketAddrs`")]
pub trait BindAddress: ToSocketAddrs {
    /// An `io::Result<RdsSocket>`, or a future that gives one.
    type Output;

    #[doc(hidden)]
    fn bind_rds(self) -> Self::Output;
}

impl BindAddress for SocketAddr {
    type Output = io::Result<RdsSocket>;

    fn bind_rds(self) -> Self::Output {
        RdsSocket::new(crate::RdsSocket::bind(self)?)
    }
}

impl<'a, T: Sync + ?Sized> BindAddress for &'a T
where
    &'a T: ToSocketAddrs,
{
    type Output = Binding<'a>;

    fn bind_rds(self) -> Self::Output {
        Box::pin(look_up_and_bind(self))
    }
}

impl<'a> BindAddress for (&'a str, u16) {
    type Output = Binding<'a>;

    fn bind_rds(self) -> Self::Output {
        Box::pin(look_up_and_bind(self))
    }
}

macro_rules! bind_owned {
    ($($address:ty),*) => {$(
        impl BindAddress for $address {
            type Output = Binding<'static>;

            fn bind_rds(self) -> Self::Output {
                Box::pin(look_up_and_bind(self))
            }
        }
    )*};
}

bind_owned!(String, (String, u16), SocketAddrV4, SocketAddrV6);
bind_owned!((IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

async fn look_up(name: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(name).await?.collect())
}

async fn look_up_and_bind(name: impl ToSocketAddrs) -> io::Result<RdsSocket> {
    RdsSocket::new(crate::RdsSocket::bind(&look_up(name).await?[..])?)
}

impl RdsSocket {
    /// See [`rds::RdsSocket::bind`](crate::RdsSocket::bind). Panics outside a Tokio runtime.
    ///
    /// It is awaited as Tokio's is, unless it is given a `SocketAddr` by value.
    ///
    /// ```no_run
    /// # async fn f() -> std::io::Result<()> {
    /// use rds::tokio::RdsSocket;
    /// let first = RdsSocket::bind("192.0.2.1:4000").await?;
    /// let address = std::net::SocketAddr::from(([192, 0, 2, 1], 0));
    /// let second = RdsSocket::bind(&address).await?;
    /// let third = RdsSocket::bind(address)?;
    /// # Ok(()) }
    /// ```
    pub fn bind<A: BindAddress>(address: A) -> A::Output {
        address.bind_rds()
    }

    /// See [`rds::RdsSocket::bind_with`](crate::RdsSocket::bind_with). Panics outside a Tokio
    /// runtime.
    ///
    /// ```no_run
    /// # async fn f() -> std::io::Result<()> {
    /// let socket = rds::tokio::RdsSocket::bind_with("192.0.2.1:0", rds::Transport::Tcp).await?;
    /// # Ok(()) }
    /// ```
    pub async fn bind_with<A: ToSocketAddrs>(address: A, transport: Transport) -> io::Result<Self> {
        let addresses = look_up(address).await?;
        Self::new(crate::RdsSocket::bind_with(&addresses[..], transport)?)
    }

    /// See [`rds::RdsSocket::connect`](crate::RdsSocket::connect).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.connect("192.0.2.2:4000").await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect<A: ToSocketAddrs>(&self, peer: A) -> io::Result<()> {
        self.inner.connect(&look_up(peer).await?[..])
    }
}
