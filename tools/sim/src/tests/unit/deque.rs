// SPDX-License-Identifier: GPL-2.0

//! The queue of received messages, against the standard library's.

use crate::{
    random::for_each_seed,
    sys::{
        atomic_alloc::{ALLOCATIONS, ALLOWED},
        deque::Deque,
    },
};
use std::{collections::VecDeque, rc::Rc};

#[test]
fn it_behaves_as_a_vecdeque_even_when_memory_is_short() {
    for_each_seed(300, |random| {
        let (mut deque, mut model) = (Deque::new(), VecDeque::new());
        // Each item holds a reference, which shows whether it is dropped when it should be.
        let (alive, mut next) = (Rc::new(()), 0);
        for _ in 0..40 {
            let count = random.pick(&[1, 15, 16, 17, 100, 600]);
            match random.below(8) {
                0..=3 => (0..count).for_each(|_| {
                    let allowed = random.pick(&[0, 1, 2, 2, 2, 2]);
                    ALLOWED.set(allowed);
                    next += 1;
                    match deque.push((next, alive.clone())) {
                        Ok(()) => model.push_back(next),
                        Err((item, _)) => assert!(item == next && allowed < 2),
                    }
                }),
                4 => (0..count).for_each(|_| {
                    assert_eq!(deque.consume(|_| None::<()>), None);
                    assert_eq!(deque.consume(|item| Some(item.0)), model.pop_front());
                }),
                _ => (0..count).for_each(|_| {
                    assert_eq!(deque.pop().map(|item| item.0), model.pop_front());
                }),
            }
            assert!(deque.iter().map(|item| &item.0).eq(&model));
            assert_eq!(Rc::strong_count(&alive) - 1, model.len());
            assert_eq!(deque.len(), model.len());
            assert_eq!(deque.last_mut().map(|item| item.0), model.back().copied());
            let index = random.below(2 * model.len() + 1);
            assert_eq!(
                deque.get(index).map(|item| item.0),
                model.get(index).copied()
            );
        }
    });
}

#[test]
fn a_push_that_was_reserved_needs_no_memory() {
    let mut deque = Deque::new();
    for item in 0..1000 {
        ALLOWED.set(usize::MAX);
        deque.reserve().unwrap();
        ALLOWED.set(0);
        assert_eq!(deque.push(item), Ok(()));
    }
}

#[test]
fn a_steady_flow_allocates_nothing() {
    for depth in [1, 16, 100, 1000] {
        let mut deque = Deque::new();
        (0..depth).for_each(|item| deque.push(item).unwrap());
        let mut flow = || {
            let before = ALLOCATIONS.get();
            for _ in 0..5000 {
                let item = deque.pop().unwrap();
                deque.push(item).unwrap();
            }
            ALLOCATIONS.get() - before
        };
        flow();
        assert_eq!(flow(), 0, "at a depth of {depth}");
    }
}

#[test]
fn what_it_retains_is_bounded() {
    let mut deque = Deque::<u64>::new();
    assert_eq!(deque.retained(), 0);
    (0..100_000).for_each(|item| deque.push(item).unwrap());
    assert_eq!(deque.retained(), 256 * size_of::<Option<u64>>());
}
