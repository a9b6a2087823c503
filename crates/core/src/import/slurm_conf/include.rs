//! Replacing each `Include` line by the files that it names.

use super::syntax::{ORIGIN_COMMENT, included_path, logical_lines, pairs, printable_path};
use crate::import::{ConfError, Error, MAX_IMPORT_BYTES, text::numbered_lines};

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;

/// A file that an `Include` line names.
#[derive(Debug)]
pub struct Included {
    pub name: String,
    pub text: String,
}

/// Takes a path as it is written, with `%c` filled in, and gives each file that the path matches.
pub type Open<'a> = dyn FnMut(&str) -> Result<Vec<Included>, ConfError> + 'a;

pub fn has_include(text: &str) -> bool {
    numbered_lines(text).any(|(_, line)| included_path(line).is_some())
}

/// Writes a configuration out as one text, with comments that say where its lines came from.
pub fn resolve_includes(name: &str, text: &str, open: &mut Open<'_>) -> Result<String, Error> {
    let mut resolver = Resolver {
        open,
        whole: String::new(),
        cluster_name: String::new(),
        files_opened: 0,
    };

    resolver.copy(name, text, 0)?;
    Ok(resolver.whole)
}

struct Resolver<'a, 'open> {
    open: &'a mut Open<'open>,
    whole: String,
    cluster_name: String,
    files_opened: usize,
}

impl Resolver<'_, '_> {
    fn copy(&mut self, name: &str, text: &str, depth: usize) -> Result<(), Error> {
        // The number that a reader would give the next line if no comment told it otherwise.
        let mut assumed_line = None;

        for (origin, line) in logical_lines(text) {
            let fail = |cause: ConfError| origin.error(cause).in_file(name);

            if let Some(path) = included_path(&line) {
                for file in self.open_all(path, depth).map_err(fail)? {
                    self.copy(&file.name, &file.text, depth + 1)?;
                }
                assumed_line = None;
                continue;
            }

            if assumed_line != Some(origin.line) {
                let path = printable_path(name);
                self.whole += &format!("{ORIGIN_COMMENT}{} {path}\n", origin.line);
            }
            assumed_line = Some(origin.line + 1);
            self.copy_line(&line).map_err(fail)?;
        }
        Ok(())
    }

    fn open_all(&mut self, path: &str, depth: usize) -> Result<Vec<Included>, ConfError> {
        if depth == MAX_DEPTH {
            return Err(ConfError::IncludeTooDeep);
        }

        let files = (self.open)(&path.replace("%c", &self.cluster_name))?;
        self.files_opened += files.len();
        if self.files_opened > MAX_FILES {
            return Err(ConfError::TooManyIncludes);
        }
        Ok(files)
    }

    fn copy_line(&mut self, line: &str) -> Result<(), ConfError> {
        // A line with bad syntax is copied as it is, for the reader to judge.
        if let Some(Ok((key, value))) = pairs(line).next()
            && key.eq_ignore_ascii_case("ClusterName")
        {
            self.cluster_name = value.to_ascii_lowercase();
        }

        self.whole += &line.replace('\\', "\\\\").replace('#', "\\#");
        self.whole.push('\n');
        if self.whole.len() > MAX_IMPORT_BYTES {
            return Err(ConfError::TooLarge);
        }
        Ok(())
    }
}
