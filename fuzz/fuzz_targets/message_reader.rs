//! Any input is read or refused. A refusal quotes none of it, and a state's echo reads back as the same state.
#![no_main]

use airbyte_protocol::input::{self, Message, Reader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut reader = Reader::new(bytes);
    loop {
        match reader.next_message() {
            Ok(None) => return,
            Ok(Some(Message::Record(record))) => {
                assert!(record.data.starts_with('{') && record.emitted_at_millis() >= 0);
                serde_json::from_str::<serde::de::IgnoredAny>(record.data).unwrap();
            }
            Ok(Some(Message::State(state))) => {
                let echo = format!(r#"{{"type":"STATE","state":{}}}"#, state.to_json(1));
                let Ok(Message::State(again)) = input::parse(&echo) else { panic!("the echo is no state") };
                assert!(again.to_json(1) == state.to_json(1) && !echo.contains('\n'));
            }
            Ok(Some(_)) => {}
            Err(failure) => return assert!(!failure.message.contains("hunter2")),
        }
    }
});
