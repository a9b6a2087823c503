//! No request panics, passes a control character on to a job, or forges a part of its own refusal.

#![no_main]

use wikigate_core::wiki::request::Request;

libfuzzer_sys::fuzz_target!(|data: &str| {
    match data.parse() {
        Ok(Request::Job(_, command)) => {
            let detail = command.detail().unwrap_or_default();
            assert!(!detail.contains(char::is_control));
        }
        Ok(_) => {}
        Err(refusal) => {
            let text = refusal.to_string();
            assert_eq!(text.matches('=').count(), 2, "{text}");
            assert!(!text.contains(['#', '\n', '\0']), "{text}");
        }
    }
});
