//! What a job's script needs. It is kept apart from the record, and is shown to nobody.

use serde::{Deserialize, Serialize};
use wikigate_core::byte_string::ByteString;
use wikigate_wire::launch::{Context, Script};

/// Its JSON form is a store format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub script: Script,
    pub context: Context,
}

impl Payload {
    /// About the size of its JSON.
    pub fn bytes(&self) -> usize {
        let script = &self.script;
        let variables = self.context.environment.iter();
        let texts = variables
            .flat_map(|(name, value)| [name, value])
            .chain(&script.arguments)
            .chain(&script.input)
            .chain([&script.text, &script.output, &script.error]);
        texts.map(json_bytes).sum()
    }
}

/// With quotes and a comma. A control character takes six bytes, and a byte as a number four.
fn json_bytes(text: &ByteString) -> usize {
    let controls = text.iter().filter(|byte| byte.is_ascii_control()).count();
    match text.to_str() {
        Some(_) => text.len() + 5 * controls + 3,
        None => 4 * text.len() + 3,
    }
}
