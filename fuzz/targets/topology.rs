//! Whatever topology is accepted, a route through it reaches each node once.

#![no_main]

use std::num::NonZeroU32;

use wikigate_core::{import::slurm_conf::read_topology, route::Route};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(topology) = read_topology(text)
        .ok()
        .filter(|it| it.path_of.len() <= 500)
    else {
        return;
    };
    let names: Vec<_> = topology.path_of.keys().cloned().collect();

    let hops = Route::new(names, NonZeroU32::new(2).unwrap(), &topology).hops;

    let top_hops = hops.iter().filter(|hop| hop.parent.is_none());
    assert_eq!(
        top_hops.map(|hop| hop.below + 1).sum::<usize>(),
        topology.path_of.len()
    );
});
