// SPDX-License-Identifier: GPL-2.0

use crate::{
    proto::congestion::{Groups, GROUPS},
    random::for_each_seed,
    storage::empty_map,
};
use std::collections::BTreeSet;

#[test]
fn a_port_has_the_bit_that_the_c_module_gives_it() {
    for port in [0, 7, 8, 63, 64, 4000, u16::MAX] {
        let mut map = empty_map();
        map.set(port, true);
        let mut expected = [0; 8192];
        expected[usize::from(port / 8)] = 1 << (port % 8);
        assert_eq!(map.bytes(), expected);
    }
}

#[test]
fn replacing_a_group_reports_what_cleared() {
    let mut map = empty_map();
    assert_eq!(map.replace(5, 0b0110), 0);
    assert_eq!(map.replace(5, 0b1100), 0b0010);
    assert_eq!(map.replace(5, 0), 0b1100);
    assert_eq!(map.replace(GROUPS, 1), 0);
    assert!(map.is_empty());
}

#[test]
fn a_map_behaves_as_a_set_of_ports() {
    for_each_seed(200, |random| {
        let ports = [0, 1, 63, 64, 4095, 4096, u16::MAX, random.u64() as u16];
        let (mut map, mut model) = (empty_map(), BTreeSet::new());
        for _ in 0..50 {
            let (port, congested) = (random.pick(&ports), random.one_in(3));
            map.set(port, congested);
            match congested {
                true => model.insert(port),
                false => model.remove(&port),
            };
            assert_eq!(
                ports.map(|p| map.contains(p)),
                ports.map(|p| model.contains(&p))
            );
            assert_eq!(map.is_empty(), model.is_empty());
            let groups: BTreeSet<_> = model.iter().map(|port| port / 64).collect();
            assert!(map.occupied().iter().eq(groups));
        }
    });
}

#[test]
fn groups_behave_as_a_sorted_set() {
    for_each_seed(200, |random| {
        let (mut groups, mut model) = (Groups::default(), BTreeSet::new());
        for _ in 0..100 {
            let group = random.pick(&[0, 60, GROUPS - 4]) + random.below(8) as u16;
            if random.one_in(2) {
                groups.remove(group);
                model.remove(&group);
            } else {
                groups.insert(group);
                model.extend((group < GROUPS).then_some(group));
            }
            assert_eq!(groups.len(), model.len());
            assert!(groups.iter().eq(model.iter().copied()));
        }
    });
}
