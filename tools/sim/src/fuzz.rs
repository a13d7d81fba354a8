// SPDX-License-Identifier: GPL-2.0

//! What the fuzz targets run. Each takes any bytes, panics on a finding, and says how far the
//! input got.

use crate::{
    proto::{
        address::Address,
        congestion::{group_of, Groups},
        control::Requests,
        rdma::{Link, Settings, TransportType},
        wire::{
            classic,
            handshake::{answer, parse_reply, Hello, Reply},
            join::Join,
            native,
            offer::Offer,
            tcp::Opening,
            Reader,
        },
        Mode, Role, MAX_MESSAGE,
    },
    rig::{key, Rig, GENERATION, SETTINGS},
    stream_rig::StreamRig,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The messages, handshakes or control buffers that were taken.
    pub accepted: usize,
    pub refused: usize,
}

pub fn classic_frames(input: &[u8]) -> Outcome {
    frames(Mode::Classic, input)
}

pub fn native_frames(input: &[u8]) -> Outcome {
    frames(Mode::Native, input)
}

/// The input is a series of steps: one byte for what the local end does first, one for the length
/// of a frame's start, two for how many zeros follow that, and then the start itself.
fn frames(mode: Mode, input: &[u8]) -> Outcome {
    let (mut rig, mut outcome) = (Rig::open(mode), Outcome::default());
    let mut reader = Reader(input);
    while let Some([local, len, zeros @ ..]) = reader.take::<[u8; 4]>() {
        let zeros = u16::from_be_bytes(zeros);
        let (start, rest) = reader.0.split_at(reader.0.len().min(len.into()));
        reader.0 = rest;
        let mut frame = [start, &vec![0; zeros.into()]].concat();
        frame.truncate(frame_size(mode));

        act(&mut rig, local);
        let expected = rig.session.receive_sequence.expected();
        let result = rig.feed(&frame);
        for (header, _) in &rig.delivered {
            assert!(header.size() <= MAX_MESSAGE);
            assert!(mode == Mode::Classic || header.sequence >= expected);
        }
        outcome.accepted += rig.delivered.drain(..).count();
        match result {
            Ok(_) => check_answer(&mut rig),
            Err(_) => {
                outcome.refused += 1;
                reconnect(&mut rig, false);
            }
        }
    }
    outcome
}

fn frame_size(mode: Mode) -> usize {
    match mode {
        Mode::Classic => classic::FRAME_SIZE,
        Mode::Native => native::FRAME_SIZE,
    }
}

fn act(rig: &mut Rig, local: u8) {
    let argument = local / 8;
    match local % 8 {
        1 => rig.queue(argument.into()),
        2 => rig.queue(usize::from(argument) * 2000),
        3 => (0..=argument).for_each(|_| _ = rig.tick()),
        4 => {
            let (port, mut groups) = (u16::from(argument) * 2000, Groups::default());
            rig.local_map.set(port, !rig.local_map.contains(port));
            groups.insert(group_of(port));
            rig.link.ports_changed(&groups);
        }
        5 => _ = rig.cancel(|_| true),
        6 => reconnect(rig, argument % 2 == 1),
        7 => rig.ask(),
        _ => {}
    }
}

fn reconnect(rig: &mut Rig, small_buffers: bool) {
    let settings = Settings {
        small_buffers,
        ..SETTINGS
    };
    let link = Link::new(rig.link.mode(), Role::Passive, TransportType::Ib, &settings);
    rig.replace_link(link);
}

/// Whatever it was told, the link sends only frames that it would take itself.
fn check_answer(rig: &mut Rig) {
    for (_, bytes) in rig.transmit() {
        assert!(bytes.len() <= frame_size(rig.link.mode()));
        match rig.link.mode() {
            Mode::Classic => _ = classic::FrameHeader::parse(&bytes).unwrap(),
            Mode::Native => _ = native::FrameHeader::parse(&mut Reader(&bytes)).unwrap(),
        }
    }
}

/// The input is one byte for the mode and the role, one for the length of a chunk, and a stream.
/// Where that is split must make no difference.
pub fn tcp_stream(input: &[u8]) -> Outcome {
    let [kind, len, stream @ ..] = input else {
        return Outcome::default();
    };
    let mode = [Mode::Classic, Mode::Native][usize::from(kind & 1)];
    let role = [Role::Active, Role::Passive][usize::from((kind >> 1) & 1)];
    _ = stream.first_chunk().map(Opening::parse);
    let [whole, split] = [usize::MAX, usize::from(*len) + 1].map(|len| {
        let mut rig = StreamRig::new(mode, role, GENERATION);
        rig.queue(5, vec![1; 100]);
        rig.write();
        let result = stream.chunks(len).try_for_each(|chunk| rig.read(0, chunk));
        let answer = result.is_ok().then(|| rig.write());
        (result, answer, rig.delivered, rig.controls)
    });
    assert_eq!(whole, split);
    let (result, _, delivered, _) = whole;
    assert!(delivered
        .iter()
        .all(|(header, _)| header.size() <= MAX_MESSAGE));
    Outcome {
        accepted: delivered.len(),
        refused: result.is_err().into(),
    }
}

pub fn handshake(input: &[u8]) -> Outcome {
    let mut outcome = Outcome::default();
    if let Some(join) = Join::parse(input) {
        assert_eq!(Join::parse(&join.encode()), Some(join));
    }
    if let Some(offer) = Offer::parse(input) {
        assert_eq!(Offer::parse(offer.encode().bytes()), Some(offer));
    }
    for key in [
        key("192.0.2.1", "192.0.2.2"),
        key("2001:db8::1", "2001:db8::2"),
    ] {
        let family = key.local.ip;
        let request = Hello::parse(input, family).ok();
        let Some((request, reply)) = request.and_then(|r| Some((r, r.reply()?))) else {
            outcome.refused += 1;
            continue;
        };
        assert_eq!(Hello::parse(request.encode().bytes(), family), Ok(request));
        assert_eq!(Hello::parse(reply.encode().bytes(), family), Ok(reply));
        assert_eq!(
            parse_reply(reply.encode().bytes(), &key),
            Some(Reply::Hello(reply))
        );
        let [local, peer] = [request.receiver, request.sender].map(|ip| Address::new(ip, 0));
        if let Ok((key, answered)) = answer(input, local, peer, Some(TransportType::Iwarp)) {
            assert_eq!((answered, answered.mode), (reply, Mode::Native));
            assert!(key.local.is_unicast() && key.peer.is_unicast() && !key.is_loopback());
        }
        assert_eq!((reply.receiver, reply.mode), (request.sender, request.mode));
        outcome.accepted += 1;
    }
    outcome
}

/// The input is the control buffer of a `sendmsg`.
pub fn control_messages(input: &[u8]) -> Outcome {
    let parsed = Requests::parse(input);
    if let Ok(requests) = parsed {
        let operates = requests.transfer.is_some() || requests.atomic.is_some();
        assert!(!operates || requests.offer.is_none());
    }
    Outcome {
        accepted: parsed.is_ok().into(),
        refused: parsed.is_err().into(),
    }
}
