#![no_main]

use wikigate_core::wiki::request::Request;

libfuzzer_sys::fuzz_target!(|data: &str| match data.parse() {
    Ok(Request::Job(_, command)) => assert!(!command.detail().unwrap_or_default().contains(char::is_control)),
    Ok(_) => {}
    Err(refusal) => {
        let text = refusal.to_string();
        assert!(text.matches('=').count() == 2 && !text.contains(['#', '\n', '\0']), "{text}");
    }
});
