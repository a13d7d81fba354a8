// SPDX-License-Identifier: GPL-2.0

//! Passes the events of a stream on to its connection.

use super::reader::{
    Reader,
    Stop, //
};
use crate::{
    proto::{
        tcp::Control,
        Mode, //
    },
    session::delivery::Batch,
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::tcp::{
            Event,
            Handler,
            Locked, //
        }, //
    },
    transport::{
        Cause,
        Events, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The handler of a stream that is a lane of a link.
#[pin_data]
pub(super) struct Receiver {
    /// The lane.
    pub(super) lane: usize,
    /// The link's mode.
    mode: Mode,
    /// The connection that it serves.
    events: Arc<dyn Events>,
    /// Those of its namespace.
    counters: Counters,
    /// It is held for as long as an event lasts.
    #[pin]
    reader: BhLock<Reader>,
}

impl Receiver {
    /// Makes one that has read nothing.
    ///
    /// Context: process; it sleeps.
    pub(super) fn new(lane: usize, mode: Mode, events: Arc<dyn Events>) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            lane,
            mode,
            counters: events.counters().clone(),
            events,
            reader <- new_bh_lock!(Reader::new(*mode), c"rds tcp reader"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Passes an event on to the connection. Returns whether the reading has stalled.
    fn run(&self, socket: &Locked<'_>, event: Event, is_closing: bool) -> bool {
        let reader = &mut *self.reader.lock();
        if reader.is_finished {
            return false;
        }
        let stop = (event != Event::Readable).then_some(Stop::Empty);
        let is_limited = is_closing || self.mode == Mode::Native;
        let mut input = Input {
            lane: self.lane,
            socket,
            event,
            is_limited,
            reader,
            control: None,
            stop,
        };
        self.events.input(&mut input);
        let stop = input.stop;
        reader.is_finished = matches!(stop, Some(Stop::Ended(_)));
        matches!(stop, Some(Stop::Stalled(_)))
    }

    /// Reads what has arrived, and returns whether that has stalled. If the stream `is_closing`,
    /// its messages may take the reserve of congested ports, since they could not come again.
    ///
    /// Context: process, under the socket's lock; it sleeps.
    pub(super) fn read(&self, socket: &Locked<'_>, is_closing: bool) -> bool {
        // An atomic allocation may be what it has stalled on.
        if self.reader.lock().lacks_block {
            let block = Reader::new_block();
            self.reader.lock().supply(block);
        }
        self.run(socket, Event::Readable, is_closing)
    }

    /// Lets go of the blocks that have not been needed since the last call, and of all if the link
    /// `is_idle`. Returns whether it has to be called again.
    ///
    /// Context: also under the connection's spinlock, which comes later in the order.
    pub(super) fn trim(&self, is_idle: bool) -> bool {
        self.reader
            .try_lock()
            .is_none_or(|mut reader| reader.trim(is_idle))
    }
}

impl Handler for Receiver {
    fn event(&self, socket: &Locked<'_>, event: Event) {
        match event {
            Event::Readable => self.counters.count(Counter::TcpDataReady),
            Event::Acknowledged => self.counters.count(Counter::TcpWriteSpace),
            Event::StateChanged => {}
        }
        self.run(socket, event, false);
    }
}

/// One event of a stream, while its socket is locked.
///
/// Context: process or bottom half.
pub(crate) struct Input<'a> {
    /// The lane that the stream is.
    pub(super) lane: usize,
    /// Its socket.
    pub(super) socket: &'a Locked<'a>,
    /// What has happened.
    pub(super) event: Event,
    /// See [`Batch::set_limited`].
    is_limited: bool,
    /// How far it has been read.
    pub(super) reader: &'a mut Reader,
    /// What the reading has come to that only the link can take in.
    pub(super) control: Option<Control>,
    /// Why it is over for now, if it is.
    pub(super) stop: Option<Stop>,
}

impl Input<'_> {
    /// Gives `batch` the messages up to whatever is for the link, or up to the end of what has come.
    ///
    /// Context: without the connection's spinlock.
    pub(crate) fn deliver(&mut self, batch: &mut Batch<'_>) {
        batch.set_limited(self.is_limited);
        match self.reader.deliver(self.socket, batch) {
            Ok(control) => self.control = Some(control),
            Err(stop) => self.stop = Some(stop),
        }
    }

    /// The next thing for the link, if no message comes before it. A congestion map is a thousand
    /// of those, for which the spinlock is taken once.
    pub(super) fn next_control(&mut self) -> Result<Option<Control>, Cause> {
        match self.control.take() {
            None if self.stop.is_none() => Ok(self.reader.next_control()?),
            control => Ok(control),
        }
    }
}
