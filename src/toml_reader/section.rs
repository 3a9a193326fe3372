use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Document, Secret};

/// What may follow the name of any text key: the first names an environment variable, and the second a file.
pub const SUFFIXES: [&str; 2] = ["_env", "_file"];

/// One TOML table. A getter that meets a bad value reports it and returns `None`, so reading goes on.
/// Keys that nobody has asked for by the time the section is dropped are reported as unknown.
pub struct Section<'d> {
    document: &'d Document,
    path: String,
    offset: Option<usize>,
    table: DeTable<'d>,
    asked: Vec<String>,
}

impl<'d> Section<'d> {
    pub(super) fn new(document: &'d Document, path: String, offset: Option<usize>, table: DeTable<'d>) -> Self {
        Self { document, path, offset, table, asked: Vec::new() }
    }

    /// In any of its forms.
    pub fn has(&self, key: &str) -> bool {
        self.is_written(key) || self.is_elsewhere(key)
    }

    /// Whether its value stands in the file itself.
    pub fn is_written(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    fn is_elsewhere(&self, key: &str) -> bool {
        SUFFIXES.iter().any(|suffix| self.is_written(&format!("{key}{suffix}")))
    }

    /// Whether `key` is absent, an empty string or an empty list.
    pub fn is_blank(&self, key: &str) -> bool {
        match self.table.get(key).map(Spanned::get_ref) {
            Some(DeValue::String(text)) => text.trim().is_empty(),
            Some(DeValue::Array(items)) => items.is_empty(),
            other => other.is_none() && !self.is_elsewhere(key),
        }
    }

    pub fn is_table(&self, key: &str) -> bool {
        self.table.get(key).is_some_and(|value| value.get_ref().is_table())
    }

    pub fn keys(&self) -> Vec<String> {
        self.table.keys().map(|key| key.get_ref().to_string()).collect()
    }

    /// Reports a mistake at `key`, or at the table's header if the key is absent.
    pub fn problem(&self, key: &str, message: impl Display) {
        let mut forms =
            [""].into_iter().chain(SUFFIXES).filter_map(|suffix| self.table.get_key_value(&*format!("{key}{suffix}")));
        let (offset, key) = forms.next().map_or((self.offset, key), |(key, _)| (Some(key.span().start), key.get_ref()));
        self.document.report(offset, &self.path_of(key), message);
    }

    /// Gives up on the remaining keys, where an earlier mistake makes it impossible to tell which are known.
    pub fn abandon(&mut self) {
        self.table.clear();
    }

    /// Passes over keys that a flag has overridden, so that what they point to need not exist.
    pub fn skip<T>(&mut self, keys: &[&str]) -> Option<T> {
        self.asked.extend(keys.iter().map(|&key| key.to_owned()));
        None
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let value = self.value(key)?;
        let is_prose = !key.ends_with("url") && !self.path.ends_with(".headers") && !self.path.ends_with(".env");
        if has_variable(value.get_ref(), is_prose) {
            let advice = match key {
                _ if key.ends_with("_env") => "give the variable's name alone",
                _ if key.ends_with("_file") => "give the path in full, or from the configuration's folder",
                _ if self.asked.contains(&format!("{key}_env")) || !is_prose => {
                    "to take a text from the environment or a file, add _env or _file to its key, as in model_env = \"NAME\""
                }
                _ => "write the value itself",
            };
            self.problem(key, format_args!("${{NAME}} is not expanded; {advice}"));
            return None;
        }
        T::deserialize(value.into_deserializer()).map_err(|error| self.problem(key, error.message())).ok()
    }

    /// A string as it is written, or what `<key>_env` or `<key>_file` points to.
    pub fn exact_text(&mut self, key: &str) -> Option<String> {
        self.elsewhere(key).or(self.get(key))
    }

    /// A string, without spaces around it.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.exact_text(key).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// `hint` says what the key is for.
    pub fn required_text(&mut self, key: &str, hint: &str) -> String {
        if self.is_blank(key) {
            self.problem(key, format_args!("is required: {hint}"));
        }
        self.text(key).unwrap_or_default()
    }

    pub fn parsed<T, E: Display>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let text = self.exact_text(key)?;
        parse(text.trim()).map_err(|error| self.problem(key, error)).ok()
    }

    /// One of the words of `T`, a plain enum, in any letter case.
    pub fn choice<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.parsed(key, Self::word)
    }

    pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
        T::deserialize(text.to_ascii_lowercase().into_deserializer())
    }

    /// A list of strings, or a lone string. A variable or a file has one on each line.
    pub fn exact_texts(&mut self, key: &str) -> Option<Vec<String>> {
        let lines = self
            .elsewhere(key)
            .map(|text| text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect());
        lines.or(match self.table.get(key).is_some_and(|value| value.get_ref().is_str()) {
            true => self.get(key).map(|text| vec![text]),
            false => self.get(key),
        })
    }

    /// Those strings without the spaces around them, each put through `parse`.
    pub fn list<T, E: Display>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<Vec<T>> {
        let texts = self.exact_texts(key)?;
        Some(
            texts.iter().filter_map(|text| parse(text.trim()).map_err(|error| self.problem(key, error)).ok()).collect(),
        )
    }

    pub fn texts(&mut self, key: &str) -> Option<Vec<String>> {
        self.list(key, |text| Ok::<_, &str>(text.to_owned()))
    }

    pub fn number<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let number = self.get(key)?;
        if !range.contains(&number) {
            self.problem(key, format_args!("must be between {} and {}", range.start(), range.end()));
            return None;
        }
        Some(number)
    }

    /// Such as `"15s"` or `"90d"`.
    pub fn duration(&mut self, key: &str) -> Option<Duration> {
        self.duration_from(key, Duration::from_millis(1))
    }

    pub fn duration_from(&mut self, key: &str, least: Duration) -> Option<Duration> {
        const MOST: Duration = Duration::from_hours(100 * 365 * 24);
        if self.table.get(key).is_some_and(|value| !value.get_ref().is_str()) {
            self.value(key);
            self.problem(key, "needs a unit and quotes, as in \"15s\"");
            return None;
        }
        self.parsed(key, |text| {
            match humantime::parse_duration(text).or(humantime::parse_duration(&text.to_lowercase())) {
                Ok(duration) if (least..=MOST).contains(&duration) => Ok(duration),
                Ok(_) => Err(format!("must be between {} and 100 years", humantime::format_duration(least))),
                Err(error) => Err(format!("is not a duration such as \"15s\": {error}")),
            }
        })
    }

    /// A number of bytes, or a string such as `"16MiB"`.
    pub fn size(&mut self, key: &str) -> Option<usize> {
        self.size_in(key, 1..=1 << 30, "must be a size up to 1GiB, such as \"16MiB\"")
    }

    /// An amount of memory.
    pub fn large_size(&mut self, key: &str) -> Option<usize> {
        self.size_in(key, 1 << 20..=1 << 40, "must be a size from 1MiB to 1TiB, such as \"2GiB\"")
    }

    fn size_in(&mut self, key: &str, range: RangeInclusive<usize>, problem: &'static str) -> Option<usize> {
        if self.table.get(key).is_some_and(|value| value.get_ref().is_integer()) {
            return self.number(key, range);
        }
        self.parsed(key, |text| {
            let size = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
            size.filter(|size| range.contains(size)).ok_or(problem)
        })
    }

    /// The secret that `<stem>_env` or `<stem>_file` points to.
    pub fn secret(&mut self, stem: &str) -> Option<Secret> {
        if self.is_written(stem) {
            self.value(stem);
            self.problem(stem, format_args!("a secret is never written in the file; use {stem}_env or {stem}_file"));
        }
        self.elsewhere(stem).map(Secret::new)
    }

    pub fn required_secret(&mut self, stem: &str) -> Option<Secret> {
        if !self.has(stem) {
            self.problem("", format_args!("needs {stem}_env or {stem}_file"));
        }
        self.secret(stem)
    }

    /// A table whose names are the operator's own, such as headers. Each value comes with whether it is a secret, which
    /// one from a variable or a file is taken to be.
    pub fn named_values(&mut self) -> Vec<(String, String, bool)> {
        let mut values = Vec::new();
        for key in self.keys() {
            let stem = SUFFIXES.iter().find_map(|suffix| key.strip_suffix(suffix));
            let (name, value) = match stem {
                _ if self.is_table(&key) => {
                    (&*key, self.table(&key).and_then(|mut entry| entry.required_secret("value")))
                }
                Some(name) => (name, self.elsewhere(name).map(Secret::new)),
                None => {
                    values.extend(self.get(&key).map(|text| (key, text, false)));
                    continue;
                }
            };
            values.extend(value.map(|secret| (name.to_owned(), secret.expose().to_owned(), true)));
        }
        values
    }

    /// The text that `<key>_env` or `<key>_file` points to.
    fn elsewhere(&mut self, key: &str) -> Option<String> {
        let [env_key, file_key] = SUFFIXES.map(|suffix| format!("{key}{suffix}"));
        let (variable, file) = (self.get::<String>(&env_key), self.get::<String>(&file_key));
        if let [first, second, ..] =
            Vec::from_iter([key, &env_key, &file_key].into_iter().filter(|form| self.is_written(form)))[..]
        {
            self.problem(second, format_args!("cannot be set together with {first}"));
        }
        let (form, text) = match (variable, file) {
            (Some(name), _) => (env_key, read_variable(name.trim())),
            (None, name) => (file_key, self.document.read_file(name?.trim())),
        };
        text.map_err(|problem| self.problem(&form, problem)).ok()
    }

    /// The text of the file that `key` names. A change to that file reloads the configuration.
    pub fn file(&mut self, key: &str) -> Option<String> {
        let document = self.document;
        self.parsed(key, |name| document.read_file(name))
    }

    /// The certificates in the PEM file that `key` names.
    pub fn certificates(&mut self, key: &str) -> Vec<CertificateDer<'static>> {
        let Some(pem) = self.file(key) else { return Vec::new() };
        let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let certificates = parsed.unwrap_or_default();
        if certificates.is_empty() {
            self.problem(key, "holds no PEM certificate");
        }
        certificates
    }

    pub fn table(&mut self, key: &str) -> Option<Self> {
        let value = self.value(key)?;
        self.child(key, self.path_of(key), value)
    }

    /// An absent table reads as an empty one.
    pub fn table_or_empty(&mut self, key: &str) -> Self {
        self.table(key).unwrap_or_else(|| Self::new(self.document, self.path_of(key), self.offset, DeTable::new()))
    }

    /// An array of tables.
    pub fn tables(&mut self, key: &str) -> Vec<Self> {
        let Some(value) = self.value(key) else { return Vec::new() };
        let DeValue::Array(items) = value.into_inner() else {
            self.problem(key, format_args!("must be a list of tables, written [[{}]]", self.path_of(key)));
            return Vec::new();
        };
        let path = self.path_of(key);
        items.into_iter().enumerate().filter_map(|(at, item)| self.child(key, format!("{path}[{at}]"), item)).collect()
    }

    fn child(&self, key: &str, path: String, value: Spanned<DeValue<'d>>) -> Option<Self> {
        let offset = value.span().start;
        let DeValue::Table(table) = value.into_inner() else {
            self.problem(key, "must be a table");
            return None;
        };
        Some(Self::new(self.document, path, Some(offset), table))
    }

    fn value(&mut self, key: &str) -> Option<Spanned<DeValue<'d>>> {
        self.asked.push(key.to_owned());
        self.table.get(key).cloned()
    }

    fn path_of(&self, key: &str) -> String {
        [self.path.as_str(), key].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
    }
}

fn read_variable(name: &str) -> Result<String, String> {
    match std::env::var(name) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        Ok(_) => Err(format!("the environment variable {name} is empty")),
        // Anything else is likely a secret itself, pasted in by mistake.
        _ if name.len() <= 48 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
            Err(format!("the environment variable {name} is not set"))
        }
        _ => Err("must be the name of an environment variable, without a $".to_owned()),
    }
}

/// Whether some text in `value` has what a shell or Compose would expand. In prose, such as a prompt, a name in small
/// letters is more likely quoted code.
fn has_variable(value: &DeValue<'_>, is_prose: bool) -> bool {
    match value {
        DeValue::String(text) => text.split("${").skip(1).filter_map(|rest| rest.split_once('}')).any(|(inside, _)| {
            let name = inside.split([':', '-']).next().unwrap_or_default();
            let is_whole_text = text.trim().len() == inside.len() + "${}".len();
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            is_name && (is_whole_text || !is_prose || !name.bytes().any(|byte| byte.is_ascii_lowercase()))
        }),
        DeValue::Array(items) => items.iter().any(|item| has_variable(item.get_ref(), is_prose)),
        DeValue::Table(table) => table.values().any(|member| has_variable(member.get_ref(), is_prose)),
        _ => false,
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        #[cfg(test)]
        self.document.keys_asked.borrow_mut().extend(self.asked.iter().map(|key| self.path_of(key)));
        for key in self.keys().iter().filter(|key| !self.asked.contains(key)) {
            let likeness = |known: &String| strsim::jaro_winkler(&key.to_ascii_lowercase(), known);
            match self.asked.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|k| likeness(k) > 0.85) {
                Some(known) => self.problem(key, format_args!("unknown key; did you mean {known}?")),
                None => self.problem(key, "unknown key"),
            }
        }
    }
}
