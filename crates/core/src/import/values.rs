//! Turning a file's text into the shared values that nodes hold.

use foldhash::HashMap;

use super::{Cause, read_slurm_state, text::items};
use crate::inventory::{Base, FieldError, Flags, Gres, GresList, Label, Text, Words};

/// Where a text comes from, which decides how strictly it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    File,
    /// A file with bytes that are not UTF-8. They do no harm in a comment, but do in a value.
    DamagedFile,
    /// A running Slurm.
    Live,
}

/// Most nodes repeat a few lists and texts, so each is parsed and checked only once.
pub(super) struct Values {
    pub source: Source,
    states: Cache<(Base, Flags)>,
    words: Cache<Words>,
    gres: Cache<GresList>,
    texts: Cache<Text>,
    labels: Cache<Label>,
}

impl Values {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            states: Cache::new(),
            words: Cache::new(),
            gres: Cache::new(),
            texts: Cache::new(),
            labels: Cache::new(),
        }
    }

    /// A state in Slurm's words, such as `IDLE+DRAIN`.
    pub fn slurm_state(&mut self, text: &str) -> Result<(Base, Flags), Cause> {
        self.check_encoding(text)?;
        self.states
            .get("state", text, || read_slurm_state(text.split('+')))
    }

    /// A list with commas between its words.
    pub fn words(&mut self, field: &'static str, text: &str) -> Result<Words, Cause> {
        self.check_encoding(text)?;
        self.words
            .get(field, text, || Words::new(items(text, &[','])))
    }

    pub fn gres(&mut self, text: &str) -> Result<GresList, Cause> {
        self.check_encoding(text)?;
        self.gres
            .get("gres", text, || GresList::new(Gres::parse_list(text)?))
    }

    /// `None` for an empty text.
    pub fn text(&mut self, field: &'static str, text: &str) -> Result<Option<Text>, Cause> {
        if text.is_empty() {
            return Ok(None);
        }
        self.check_encoding(text)?;

        let make = || match self.source {
            Source::Live => Ok(Text::cut(text)),
            Source::File | Source::DamagedFile => Text::new(text),
        };
        self.texts.get(field, text, make).map(Some)
    }

    /// `None` for an empty text.
    pub fn label(&mut self, field: &'static str, text: &str) -> Result<Option<Label>, Cause> {
        if text.is_empty() {
            return Ok(None);
        }

        self.check_encoding(text)?;
        self.labels.get(field, text, || Label::new(text)).map(Some)
    }

    pub fn check_encoding(&self, text: &str) -> Result<(), Cause> {
        if self.source == Source::DamagedFile && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Cause::NotUtf8);
        }
        Ok(())
    }
}

struct Cache<T>(HashMap<Box<str>, T>);

impl<T: Clone> Cache<T> {
    /// A file whose values all differ would otherwise be held in memory twice.
    const MAX_ENTRIES: usize = 4096;

    fn new() -> Self {
        Self(HashMap::default())
    }

    fn get(
        &mut self,
        field: &'static str,
        text: &str,
        make: impl FnOnce() -> Result<T, FieldError>,
    ) -> Result<T, Cause> {
        if let Some(known) = self.0.get(text) {
            return Ok(known.clone());
        }

        let value = make().map_err(|error| error.in_field(field))?;
        if self.0.len() == Self::MAX_ENTRIES {
            self.0.clear();
        }
        self.0.insert(text.into(), value.clone());
        Ok(value)
    }
}
