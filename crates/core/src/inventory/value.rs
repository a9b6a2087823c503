//! What the type of a node's field must be able to do.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Base, FieldError, Gres, GresList, Owner, State,
    limits::MAX_NUMBER,
    shared::{ListKind, SharedList, SharedText},
};
use crate::hostlist::excerpt;

/// The value of one field.
pub trait Value: Json {
    /// Equal for equal values of one field, for as long as both values exist.
    fn identity(&self) -> u64;

    /// Whether it is unknown, or an empty list.
    fn is_blank(&self) -> bool {
        self.identity() == 0
    }

    /// Checks the limits, and puts the value in the one form in which it is compared.
    fn normalise(&mut self) -> Result<(), FieldError> {
        Ok(())
    }

    /// The JSON schema of its type.
    fn schema(&self) -> serde_json::Value;

    /// The value as the cell of a table.
    fn cell(&self) -> String;

    /// Reads the cell of a table. `None` if the cell says nothing about the field.
    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError>
    where
        Self: Sized;

    /// The value that means unknown, if the type has one.
    fn unknown() -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

/// The part of serde that can be called without knowing a field's type.
pub trait Json {
    fn write_json(&self, out: &mut Vec<u8>);
    fn to_json(&self) -> serde_json::Value;
    fn read_json(&mut self, text: &str) -> serde_json::Result<()>;
}

// Serialising fails only for maps with odd keys and for failing writers, and fields have neither.
impl<T: Serialize + DeserializeOwned> Json for T {
    fn write_json(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self).unwrap_or_default();
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    fn read_json(&mut self, text: &str) -> serde_json::Result<()> {
        *self = serde_json::from_str(text)?;
        Ok(())
    }
}

/// The cell, unless it is one of the ways in which tables write "no value".
pub fn known_cell(cell: &str) -> Option<&str> {
    const NOTHING: [&str; 6] = ["", "n/a", "na", "null", "(null)", "-"];
    let is_nothing = NOTHING.iter().any(|word| word.eq_ignore_ascii_case(cell));
    (!is_nothing).then_some(cell)
}

impl Value for Option<u64> {
    fn identity(&self) -> u64 {
        self.map_or(0, |number| number.saturating_add(1))
    }

    fn normalise(&mut self) -> Result<(), FieldError> {
        match *self {
            Some(number) if number > MAX_NUMBER => Err(FieldError::NumberTooLarge(number)),
            _ => Ok(()),
        }
    }

    fn schema(&self) -> serde_json::Value {
        json!({"type": ["integer", "null"], "format": "int64", "minimum": 0})
    }

    fn cell(&self) -> String {
        self.map(|number| number.to_string()).unwrap_or_default()
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        let Some(cell) = known_cell(cell) else {
            return Ok(Some(None));
        };

        // `64.0` is 64, but `64.000` may be 64,000, so that is refused.
        let zero_fractions = [".0", ",0", ".00", ",00"];
        let digits = zero_fractions
            .iter()
            .find_map(|zeros| cell.strip_suffix(zeros));
        match digits.unwrap_or(cell).parse() {
            Ok(number) => Ok(Some(Some(number))),
            Err(_) => Err(FieldError::NotWholeNumber(excerpt(cell))),
        }
    }

    fn unknown() -> Option<Self> {
        Some(None)
    }
}

impl<const LIMIT: usize> Value for Option<SharedText<LIMIT>> {
    fn identity(&self) -> u64 {
        self.as_ref().map_or(0, SharedText::address)
    }

    fn normalise(&mut self) -> Result<(), FieldError> {
        self.take_if(|text| text.trim().is_empty());
        Ok(())
    }

    fn schema(&self) -> serde_json::Value {
        json!({"type": ["string", "null"]})
    }

    fn cell(&self) -> String {
        self.as_deref().unwrap_or_default().to_owned()
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        if cell.is_empty() {
            return Ok(Some(None));
        }
        Ok(Some(Some(SharedText::new(cell)?)))
    }

    fn unknown() -> Option<Self> {
        Some(None)
    }
}

impl Value for Option<Timestamp> {
    fn identity(&self) -> u64 {
        // The top bit is flipped so that the start of 1970 differs from no time at all.
        self.map_or(0, |time| time.as_second().cast_unsigned() ^ (1 << 63))
    }

    fn normalise(&mut self) -> Result<(), FieldError> {
        *self = self.and_then(|time| Timestamp::from_second(time.as_second()).ok());
        Ok(())
    }

    fn schema(&self) -> serde_json::Value {
        json!({"type": ["string", "null"], "format": "date-time"})
    }

    fn cell(&self) -> String {
        self.map(|time| time.to_string()).unwrap_or_default()
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        match known_cell(cell).map(str::parse).transpose() {
            Ok(time) => Ok(Some(time)),
            Err(_) => Err(FieldError::NotTime(excerpt(cell))),
        }
    }

    fn unknown() -> Option<Self> {
        Some(None)
    }
}

/// A list that a table can hold between commas.
pub trait CellList: ListKind<Item: Serialize + DeserializeOwned + ToString> {
    fn item_schema() -> serde_json::Value;
    fn from_cell(cell: &str) -> Result<SharedList<Self>, FieldError>;
}

impl<K: ListKind<Item = String>> CellList for K {
    fn item_schema() -> serde_json::Value {
        json!({"type": "string"})
    }

    fn from_cell(cell: &str) -> Result<SharedList<Self>, FieldError> {
        let words = cell.split(',').map(str::trim);
        SharedList::new(words.filter(|word| !word.is_empty()))
    }
}

impl CellList for super::gres::Resources {
    fn item_schema() -> serde_json::Value {
        json!({"$ref": "#/components/schemas/Gres"})
    }

    fn from_cell(cell: &str) -> Result<GresList, FieldError> {
        GresList::new(Gres::parse_list(known_cell(cell).unwrap_or_default())?)
    }
}

impl<K: CellList> Value for SharedList<K> {
    fn identity(&self) -> u64 {
        self.address()
    }

    fn schema(&self) -> serde_json::Value {
        json!({"type": "array", "items": K::item_schema()})
    }

    fn cell(&self) -> String {
        let items: Vec<_> = self.iter().map(ToString::to_string).collect();
        items.join(",")
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        K::from_cell(cell).map(Some)
    }
}

/// What jobs hold. In a table, `none` tells "nothing is held" from "it is not known".
impl Value for Option<GresList> {
    fn identity(&self) -> u64 {
        self.as_ref().map_or(0, |list| list.address() + 1)
    }

    fn is_blank(&self) -> bool {
        self.as_ref().is_none_or(|list| list.is_empty())
    }

    fn normalise(&mut self) -> Result<(), FieldError> {
        if let Some(list) = self
            .as_mut()
            .filter(|list| list.iter().any(|gres| gres.count == 0))
        {
            *list = GresList::new(list.iter().filter(|gres| gres.count > 0).cloned())?;
        }
        Ok(())
    }

    fn schema(&self) -> serde_json::Value {
        json!({"type": ["array", "null"], "items": super::gres::Resources::item_schema()})
    }

    fn cell(&self) -> String {
        match self {
            None => String::new(),
            Some(list) if list.is_empty() => "none".into(),
            Some(list) => list.cell(),
        }
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        match known_cell(cell) {
            None => Ok(Some(None)),
            Some(word) if word.eq_ignore_ascii_case("none") => Ok(Some(Some(GresList::default()))),
            Some(list) => GresList::from_cell(list).map(Some),
        }
    }

    fn unknown() -> Option<Self> {
        Some(None)
    }
}

impl Value for Base {
    fn identity(&self) -> u64 {
        *self as u64 + 1
    }

    fn schema(&self) -> serde_json::Value {
        json!({"$ref": "#/components/schemas/Base"})
    }

    fn cell(&self) -> String {
        State::derive(*self, &[]).to_string()
    }

    fn from_cell(cell: &str) -> Result<Option<Self>, FieldError> {
        let state = known_cell(cell).map(str::parse::<State>).transpose()?;
        Ok(state.map(|state| state.parts().0))
    }
}

/// Types that only internal fields have. No table holds them, so no cell sets them.
macro_rules! internal_value {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn identity(&self) -> u64 {
                *self as u64
            }

            fn schema(&self) -> serde_json::Value {
                json!({})
            }

            fn cell(&self) -> String {
                self.to_json().to_string()
            }

            fn from_cell(_: &str) -> Result<Option<Self>, FieldError> {
                Ok(None)
            }
        }
    )+};
}

internal_value!(Owner, bool);
