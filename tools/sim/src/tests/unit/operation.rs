// SPDX-License-Identifier: GPL-2.0

//! What goes on the wire with an RDMA operation, which requests are signaled, and how it ends.

use crate::{
    proto::{
        control::{Cookie, Flags, Requests, Status, Target, TransferRequest},
        outbox::Message,
        rdma::{
            operation::{Fault, FaultKind, Posted, Verb},
            ring::Signal,
        },
        wire::native::FrameHeader,
        Mode,
    },
    rig::{header, native_frame, Rig, PLAIN},
};

fn message(len: usize, flags: u64) -> Message<Vec<u8>> {
    let target = Target {
        cookie: Cookie::new(7, 0),
        offset: 0,
        flags: Flags(flags),
        token: 0,
    };
    let transfer = TransferRequest {
        target,
        remote_len: 1,
        vectors_address: 0,
        vectors: 1,
    };
    let requests = Requests {
        transfer: Some(transfer),
        ..Requests::default()
    };
    let mut message = Message::new(header(0, len), vec![0; len]);
    message.attach(None, &requests);
    message
}

fn with_operations(count: usize) -> Rig {
    let mut rig = Rig::open(Mode::Native);
    (0..count).for_each(|_| _ = rig.session.outbox.push(message(1, 0)).unwrap());
    rig
}

#[test]
fn only_an_empty_silent_message_becomes_a_probe() {
    let sent = |len, flags| {
        let message = message(len, flags);
        (
            !message.silent,
            message.header.is_probe(),
            message.header.used_key,
        )
    };
    assert_eq!(sent(0, 0), (true, false, Some(7)));
    assert_eq!(sent(1, Flags::SILENT), (true, false, Some(7)));
    assert_eq!(sent(0, Flags::SILENT), (true, true, Some(0x87)));
    assert_eq!(
        sent(0, Flags::SILENT | Flags::WRITE),
        (true, true, Some(0x87))
    );
}

#[test]
fn every_fetch_and_the_last_and_every_second_request_of_a_write_are_signaled() {
    let mut rig = with_operations(1);
    // The link's first two frames were not signaled, and do not count toward a write's requests.
    for expected in [Signal::No, Signal::Routine] {
        let signal = rig.link.operation_signal(Verb::Write, Posted::Part);
        assert_eq!(signal, expected);
        rig.operate(Verb::Write, Posted::Part);
    }
    let signal = |verb, posted| rig.link.operation_signal(verb, posted);
    assert_eq!(signal(Verb::Write, Posted::Part), Signal::No);
    assert_eq!(signal(Verb::Write, Posted::Operation), Signal::Routine);
    assert_eq!(signal(Verb::Write, Posted::All), Signal::Routine);
    assert_eq!(signal(Verb::Read, Posted::Part), Signal::Routine);
}

#[test]
fn success_needs_the_completion_and_the_acknowledgement() {
    for (completes, acknowledged) in [(true, false), (false, true), (true, true)] {
        let mut rig = with_operations(1);
        let tracker = rig.operate(Verb::Write, Posted::All);
        rig.post(1);
        rig.link.retire(completes.into());
        let ack = acknowledged.into();
        rig.feed(&native_frame(FrameHeader { ack, ..PLAIN }, &[]))
            .unwrap();
        let succeeded = tracker.has_succeeded(&rig.link, &rig.session.outbox);
        assert_eq!(succeeded, completes && acknowledged);
    }
}

#[test]
fn only_the_operation_at_fault_gets_the_blame() {
    let mut rig = with_operations(2);
    let first_slot = rig.link.ring().head();
    let first = rig.operate(Verb::Write, Posted::All);
    rig.post(1);
    let second = rig.operate(Verb::Write, Posted::Part);
    let statuses = |offset, kind| {
        let fault = Fault {
            slot: first_slot.wrapping_add(offset),
            kind,
        };
        [&first, &second].map(|tracker| {
            let sequel = rig
                .link
                .interrupted(&rig.session, Some(fault), tracker, None, [].iter());
            sequel.status()
        })
    };
    use Status::*;
    assert_eq!(statuses(0, FaultKind::RemoteAccess), [RemoteError, Dropped]);
    assert_eq!(statuses(1, FaultKind::RemoteAccess), [Dropped, Dropped]);
    assert_eq!(statuses(2, FaultKind::Other), [Dropped, OtherError]);
    assert_eq!(statuses(2, FaultKind::LostContact), [Dropped, Dropped]);
}
