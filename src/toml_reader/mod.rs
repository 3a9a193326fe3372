//! Reads TOML key by key, so that one pass finds every mistake and gives each its file, line and key.

mod secret;
mod section;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use toml::de::DeTable;

pub use self::secret::{Secret, without_secrets};
pub use self::section::{SUFFIXES, Section};

/// One configuration text, and what reading it has turned up.
#[derive(Default)]
pub struct Document {
    /// `None` for settings that were put together from flags.
    path: Option<PathBuf>,
    text: String,
    problems: RefCell<Vec<Problem>>,
    files_read: RefCell<Vec<PathBuf>>,
    /// The path of each key that the reader knows in the tables that it has met.
    #[cfg(test)]
    pub keys_asked: RefCell<Vec<String>>,
}

impl Document {
    pub fn new(path: Option<&Path>, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        Self { path: path.map(Path::to_owned), text, ..Self::default() }
    }

    /// The top-level table, or `None` if the text is not TOML.
    pub fn root(&self) -> Option<Section<'_>> {
        let (table, errors) = DeTable::parse_recoverable(&self.text);
        for error in &errors {
            // Only the message: the error's full form quotes the line, which may hold a secret.
            self.report(error.span().map(|span| span.start), "", error.message());
        }
        errors.is_empty().then(|| Section::new(self, String::new(), None, table.into_inner()))
    }

    /// The files that keys such as `secret_file` named, or every problem in the order of the text.
    pub fn finish(self) -> Result<Vec<PathBuf>, Problems> {
        let mut problems = self.problems.into_inner();
        problems.sort_by_key(|problem| problem.line);
        if problems.is_empty() { Ok(self.files_read.into_inner()) } else { Err(Problems(problems)) }
    }

    fn report(&self, offset: Option<usize>, key: &str, message: impl fmt::Display) {
        let before = offset.filter(|_| self.path.is_some()).and_then(|offset| self.text.get(..offset));
        let problem = Problem {
            origin: self.path.as_ref().map_or("command line".to_owned(), |path| path.display().to_string()),
            line: before.map(|text| text.matches('\n').count() + 1),
            key: key.to_owned(),
            message: message.to_string(),
        };
        // A key may be read more than once.
        if !self.problems.borrow().contains(&problem) {
            self.problems.borrow_mut().push(problem);
        }
    }

    /// Relative paths start from the configuration file's folder.
    fn read_file(&self, name: &str) -> Result<String, String> {
        let path = self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(name);
        let text = read_text(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
        self.files_read.borrow_mut().push(path);
        let text = text?.trim().replace("\r\n", "\n");
        if text.is_empty() { Err(format!("{name} is empty")) } else { Ok(text) }
    }
}

/// UTF-8, or whatever a byte order mark says.
pub fn read_text(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&std::fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is in another encoding; save it as UTF-8")),
    }
}

#[derive(Debug, PartialEq)]
struct Problem {
    origin: String,
    line: Option<usize>,
    key: String,
    message: String,
}

/// All the mistakes in a configuration, one to a line.
#[derive(Debug)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// A mistake that belongs to no line.
    pub fn single(origin: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self(vec![Problem { origin: origin.to_string(), line: None, key: String::new(), message: message.to_string() }])
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, Problem { origin, line, key, message }) in self.0.iter().enumerate() {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let key = if key.is_empty() { String::new() } else { format!("{key}: ") };
            write!(f, "{}{origin}{line}: {key}{message}", if at == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
