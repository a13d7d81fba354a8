// SPDX-License-Identifier: GPL-2.0

//! The queue of messages to send, against a vector.

use crate::{
    random::for_each_seed,
    sys::{
        atomic_alloc::{ALLOCATIONS, ALLOWED},
        list::List,
    },
};
use std::{collections::VecDeque, rc::Rc};

fn keys<T>(list: &List<T>) -> Vec<u32> {
    std::iter::successors(list.front(), |&key| list.get(key).unwrap().1).collect()
}

#[test]
fn it_keeps_order_and_keys_even_when_memory_is_short() {
    for_each_seed(200, |random| {
        let (mut list, mut model) = (List::new(), Vec::<(u32, u32)>::new());
        // Each item holds a reference, which shows whether it is dropped when it should be.
        let (alive, mut next) = (Rc::new(()), 0);
        for _ in 0..30 {
            let (count, kind) = (random.pick(&[1, 31, 32, 33, 100, 600]), random.below(6));
            for _ in 0..count {
                if kind < 3 {
                    let allowed = random.pick(&[0, 1, 2, 2, 2, 2]);
                    ALLOWED.set(allowed);
                    next += 1;
                    let (item, place) = ((next, alive.clone()), random.below(model.len() + 1));
                    let (key, place) = match place.checked_sub(1).filter(|_| kind == 0) {
                        Some(previous) => (list.insert_after(model[previous].0, item), place),
                        None => (list.push(item).ok(), model.len()),
                    };
                    match key {
                        Some(key) => model.insert(place, (key, next)),
                        None => assert!(allowed < 2),
                    }
                } else if !model.is_empty() {
                    let places = [0, model.len() - 1, random.below(model.len())];
                    let (key, item) = model.remove(places[kind - 3]);
                    assert_eq!(list.remove(key).unwrap().0, item);
                    assert!(list.get_mut(key).is_none() && list.remove(key).is_none());
                }
            }
            let found = keys(&list)
                .into_iter()
                .map(|key| (key, list.get(key).unwrap().0 .0));
            assert!(found.eq(model.iter().copied()));
            assert_eq!(list.back(), model.last().map(|&(key, _)| key));
            assert_eq!(Rc::strong_count(&alive) - 1, model.len());
        }
    });
}

#[test]
fn a_steady_flow_allocates_nothing() {
    for depth in [1, 32, 100, 1000, 1024, 1025] {
        let mut list = List::new();
        let mut queued: VecDeque<_> = (0..depth).map(|item| list.push(item).unwrap()).collect();
        let before = ALLOCATIONS.get();
        for _ in 0..5000 {
            let item = list.remove(queued.pop_front().unwrap()).unwrap();
            queued.push_back(list.push(item).unwrap());
        }
        assert_eq!(ALLOCATIONS.get(), before, "at a depth of {depth}");
    }
}

/// What has to be allocated again shows what had been freed.
#[test]
fn it_gives_memory_back_while_one_item_is_left() {
    const ITEMS: usize = 32_000;
    let mut list = List::new();
    let queued: Vec<_> = (0..ITEMS).map(|item| list.push(item).unwrap()).collect();
    queued[1..].iter().for_each(|&key| _ = list.remove(key));
    let before = ALLOCATIONS.get();
    (1..ITEMS).for_each(|item| _ = list.push(item).unwrap());
    assert_eq!(ALLOCATIONS.get() - before, ITEMS / 32 - 2);
}

#[test]
fn a_trim_frees_what_a_burst_has_left_and_never_an_item() {
    for (burst, left, allocations) in [(32, 0, 0), (33, 1, 0), (33, 0, 2)] {
        let mut list = List::new();
        let queued: Vec<_> = (0..burst).map(|item| list.push(item).unwrap()).collect();
        queued[left..].iter().for_each(|&key| _ = list.remove(key));
        list.trim();
        assert_eq!(keys(&list), queued[..left]);
        let before = ALLOCATIONS.get();
        list.push(0).unwrap();
        assert_eq!(ALLOCATIONS.get() - before, allocations);
    }
}

#[test]
fn items_that_come_and_go_behind_one_that_stays_take_no_more_keys() {
    let mut list = List::new();
    list.push(0).unwrap();
    let mut last = list.push(0).unwrap();
    for item in 0..10_000 {
        let key = list.push(item).unwrap();
        list.remove(std::mem::replace(&mut last, key)).unwrap();
        assert!(key < 3);
    }
}
