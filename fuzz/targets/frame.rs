//! No frame panics or opens without the key, and any data comes back from its own frame.

#![no_main]

use wikigate_core::{
    time::UnixSeconds,
    wiki::{
        checksum::Key,
        frame::{HEADER_BYTES, MAX_FRAME_BYTES, Wrap, length, open},
    },
};

const NOW: UnixSeconds = UnixSeconds(1000);
const KEY: Key = Key(42);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((header, payload)) = bytes.split_first_chunk() {
        // Any result will do for these two.
        let _ = length(header, 1 << 20);
        let _ = open(payload, None, NOW);

        let (wrap, message) = open(payload, Some(KEY), NOW);
        assert!(message.is_err() || wrap == Wrap::Signed(KEY));
    }

    let data = String::from_utf8_lossy(bytes);
    let sealed = Wrap::Signed(KEY).seal(&data, "maui", NOW).unwrap();
    let (header, payload) = sealed
        .as_bytes()
        .split_first_chunk::<HEADER_BYTES>()
        .unwrap();
    assert_eq!(length(header, MAX_FRAME_BYTES), Ok(payload.len()));
    assert_eq!(open(payload, Some(KEY), NOW).1.unwrap().data, data);
});
