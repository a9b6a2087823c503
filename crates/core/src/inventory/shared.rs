//! Texts and lists of which the process keeps one copy, however many nodes have them.
//!
//! Each is checked when it is made. Cloning, hashing and comparing one costs the same at any length.

use std::{fmt, hash::Hash, marker::PhantomData, ops::Deref};

use foldhash::HashSet;
use internment::ArcIntern;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, SeqAccess, Visitor},
};

use super::{FieldError, MAX_LIST, MAX_REASON_BYTES, MAX_WORD_BYTES};
use crate::hostlist::excerpt;

/// Free text, such as a reason.
pub type Text = SharedText<MAX_REASON_BYTES>;
/// A short text, such as a user's name.
pub type Label = SharedText<MAX_WORD_BYTES>;
/// Names in their given order, each once.
pub type Words = SharedList<Names>;
/// Words in upper case, sorted, each once.
pub type Flags = SharedList<FlagNames>;

/// A text of at most `LIMIT` bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SharedText<const LIMIT: usize>(ArcIntern<String>);

impl<const LIMIT: usize> SharedText<LIMIT> {
    pub fn new(text: &str) -> Result<Self, FieldError> {
        check_length(text, LIMIT)?;
        Ok(Self(ArcIntern::from_ref(text)))
    }

    /// As much of the text as fits, for a source that cannot be asked to shorten it.
    pub fn cut(text: &str) -> Self {
        let end = text.floor_char_boundary(LIMIT);
        Self(ArcIntern::from_ref(&text[..end]))
    }

    pub(super) fn address(&self) -> u64 {
        std::ptr::from_ref::<String>(&self.0).addr() as u64
    }
}

impl<const LIMIT: usize> Deref for SharedText<LIMIT> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<const LIMIT: usize> fmt::Debug for SharedText<LIMIT> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl<const LIMIT: usize> Serialize for SharedText<LIMIT> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self)
    }
}

impl<'de, const LIMIT: usize> Deserialize<'de> for SharedText<LIMIT> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(input)?).map_err(de::Error::custom)
    }
}

/// The rules of one kind of list.
pub trait ListKind: Clone + Eq + Hash {
    type Item: Clone + fmt::Debug + Eq + Hash + Send + Sync + 'static;

    /// Checks the items, and puts them in the one form in which lists are compared.
    fn normalise(items: Vec<Self::Item>) -> Result<Vec<Self::Item>, FieldError>;
}

/// A list of at most [`MAX_LIST`] items.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SharedList<K: ListKind>(Option<ArcIntern<Vec<K::Item>>>);

impl<K: ListKind> SharedList<K> {
    /// It reads no further than one item past the limit.
    pub fn new(items: impl IntoIterator<Item = impl Into<K::Item>>) -> Result<Self, FieldError> {
        let items: Vec<_> = items
            .into_iter()
            .take(MAX_LIST + 1)
            .map(Into::into)
            .collect();
        if items.len() > MAX_LIST {
            return Err(FieldError::ListTooLong);
        }

        Ok(Self::from_normal_form(K::normalise(items)?))
    }

    pub(super) fn from_normal_form(items: Vec<K::Item>) -> Self {
        Self((!items.is_empty()).then(|| ArcIntern::new(items)))
    }

    pub(super) fn address(&self) -> u64 {
        self.0
            .as_ref()
            .map_or(0, |items| items.as_ptr().addr() as u64)
    }
}

impl<K: ListKind> Default for SharedList<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: ListKind> Deref for SharedList<K> {
    type Target = [K::Item];

    fn deref(&self) -> &[K::Item] {
        self.0.as_ref().map_or(&[], |items| items)
    }
}

impl<'a, K: ListKind> IntoIterator for &'a SharedList<K> {
    type Item = &'a K::Item;
    type IntoIter = std::slice::Iter<'a, K::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: ListKind> fmt::Debug for SharedList<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl<K: ListKind<Item: Serialize>> Serialize for SharedList<K> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(self)
    }
}

impl<'de, K: ListKind<Item: Deserialize<'de>>> Deserialize<'de> for SharedList<K> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(ListVisitor(PhantomData))
    }
}

/// Refuses a long list while it is being read, before it has taken memory.
struct ListVisitor<K>(PhantomData<K>);

impl<'de, K: ListKind<Item: Deserialize<'de>>> Visitor<'de> for ListVisitor<K> {
    type Value = SharedList<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut items: Vec<K::Item> = Vec::new();
        while items.len() <= MAX_LIST {
            let Some(item) = input.next_element()? else {
                break;
            };
            items.push(item);
        }

        SharedList::new(items).map_err(de::Error::custom)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Names;

impl ListKind for Names {
    type Item = String;

    fn normalise(mut words: Vec<String>) -> Result<Vec<String>, FieldError> {
        for word in &words {
            check_word(word, &[','])?;
        }

        let mut seen = HashSet::default();
        words.retain(|word| seen.insert(word.clone()));
        Ok(words)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FlagNames;

impl ListKind for FlagNames {
    type Item = String;

    fn normalise(mut flags: Vec<String>) -> Result<Vec<String>, FieldError> {
        for flag in &mut flags {
            check_word(flag, &[','])?;
            flag.make_ascii_uppercase();
        }

        flags.sort();
        flags.dedup();
        Ok(flags)
    }
}

pub(super) fn check_word(word: &str, barred: &'static [char]) -> Result<(), FieldError> {
    check_length(word, MAX_WORD_BYTES)?;

    let is_bare = !word.is_empty() && word.trim() == word;
    if !is_bare || word.contains(barred) || word.contains(char::is_control) {
        return Err(FieldError::BadEntry {
            entry: excerpt(word),
            barred,
        });
    }
    Ok(())
}

fn check_length(text: &str, limit: usize) -> Result<(), FieldError> {
    if text.len() > limit {
        return Err(FieldError::TextTooLong {
            bytes: text.len(),
            limit,
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_lists_are_one_copy() {
        let first = Words::new(["ib", "ssd", "ib"]).unwrap();
        let second: Words = serde_json::from_str(r#"["ib", "ssd"]"#).unwrap();

        assert_eq!(*first, ["ib", "ssd"]);
        assert!(std::ptr::eq(first.as_ptr(), second.as_ptr()));
        assert_ne!(first, Words::new(["ssd", "ib"]).unwrap());
    }

    #[test]
    fn flags_are_sorted_and_in_upper_case() {
        assert_eq!(
            *Flags::new(["drain", "CLOUD", "Drain"]).unwrap(),
            ["CLOUD", "DRAIN"]
        );
    }

    #[test]
    fn an_endless_list_is_refused_at_the_limit() {
        assert_eq!(
            Words::new(std::iter::repeat("ib")),
            Err(FieldError::ListTooLong)
        );

        let unfinished = format!("[{}", "\"ib\",".repeat(2 * MAX_LIST));
        let error = serde_json::from_str::<Words>(&unfinished).unwrap_err();
        assert!(error.to_string().contains("limit of 1024"), "{error}");
    }

    #[test]
    fn a_text_is_cut_between_characters() {
        let text = Label::cut(&"ü".repeat(200));
        assert_eq!(text.len(), 254);
        assert!(Label::new(&"ü".repeat(200)).is_err());
    }
}
