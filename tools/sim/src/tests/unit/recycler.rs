// SPDX-License-Identifier: GPL-2.0

//! Buffers that are lent to readers. An `Rc` stands for one.

use crate::sys::{
    atomic_alloc::{ALLOCATIONS, ALLOWED},
    recycler::Recycler,
};
use std::rc::Rc;

fn take(recycler: &mut Recycler<Rc<u32>>) -> Option<u32> {
    let free = recycler.take(|buffer| Rc::strong_count(buffer) == 1);
    free.map(|buffer| *buffer)
}

#[test]
fn a_buffer_comes_back_only_once_it_is_read() {
    let (mut recycler, unread) = (Recycler::default(), Rc::new(1));
    recycler.put(unread.clone(), 8);
    assert_eq!(take(&mut recycler), None);
    drop(unread);
    assert_eq!([(); 2].map(|()| take(&mut recycler)), [Some(1), None]);
}

#[test]
fn a_reader_that_has_stopped_holds_up_the_rest_for_two_periods_at_most() {
    let (mut recycler, unread) = (Recycler::default(), Rc::new(1));
    recycler.put(unread.clone(), 8);
    recycler.expire();
    recycler.put(Rc::new(2), 8);
    assert_eq!(take(&mut recycler), None);
    recycler.expire();
    assert_eq!(
        (take(&mut recycler), Rc::strong_count(&unread)),
        (Some(2), 1)
    );
}

#[test]
fn it_lets_go_of_the_oldest_beyond_its_limit_and_of_any_without_memory() {
    let mut recycler = Recycler::default();
    ALLOWED.set(0);
    recycler.put(Rc::new(0), 2);
    assert_eq!(recycler.len(), 0);
    ALLOWED.set(usize::MAX);
    (1..=3).for_each(|buffer| recycler.put(Rc::new(buffer), 2));
    assert_eq!(
        [(); 3].map(|()| take(&mut recycler)),
        [Some(2), Some(3), None]
    );
}

#[test]
fn a_steady_flow_keeps_its_buffers_and_an_idle_one_none() {
    let mut recycler = Recycler::default();
    (0..100).for_each(|buffer| recycler.put(Rc::new(buffer), 1024));
    let mut period = || {
        let before = ALLOCATIONS.get();
        for _ in 0..500 {
            let buffer = take(&mut recycler).unwrap();
            recycler.put(Rc::new(buffer), 1024);
        }
        recycler.expire();
        (recycler.len(), ALLOCATIONS.get() - before)
    };
    period();
    assert_eq!([period(), period()], [(100, 0); 2]);
    recycler.expire();
    assert_eq!(recycler.len(), 0);
}
