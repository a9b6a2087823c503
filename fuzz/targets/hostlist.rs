//! An expression that is accepted expands to valid names, which it contains and which fold back.

#![no_main]

use wikigate_core::hostlist::{Hostlist, Name, fold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(list) = text
        .parse::<Hostlist>()
        .ok()
        .filter(|list| list.count() <= 2000)
    else {
        return;
    };

    let names = list.names();
    assert_eq!(names.len(), list.count());
    assert!(names.iter().all(|name| name.parse::<Name>().is_ok()));
    assert!(names.iter().take(20).all(|name| list.contains(name)));
    list.for_each_run(|run| run.for_each(|name| assert!(run.contains(name))));

    for names in [list.sorted(), names] {
        assert_eq!(fold(&names).parse::<Hostlist>().unwrap().names(), names);
    }
});
