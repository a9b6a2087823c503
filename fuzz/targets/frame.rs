#![no_main]

use wikigate_core::wiki::{checksum::Key, frame::{HEADER_BYTES, MAX_FRAME_BYTES, Wrap, length, open}};

const NOW: i64 = 1000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((header, payload)) = bytes.split_first_chunk() {
        let _ = (length(header, 1 << 20), open(payload, None, NOW));
        let (wrap, message) = open(payload, Some(Key(42)), NOW);
        assert!(message.is_err() || wrap == Wrap::Signed(Key(42)));
    }
    let data = String::from_utf8_lossy(bytes);
    let sealed = Wrap::Signed(Key(42)).seal(&data, "maui", NOW).unwrap();
    let (header, payload) = sealed.as_bytes().split_first_chunk::<HEADER_BYTES>().unwrap();
    assert_eq!(length(header, MAX_FRAME_BYTES), Ok(payload.len()));
    assert_eq!(open(payload, Some(Key(42)), NOW).1.unwrap().data, data);
});
