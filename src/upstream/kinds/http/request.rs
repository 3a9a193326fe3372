//! A request as the configuration describes it.

use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use url::Url;

use super::scope::Used;
use super::template::{Scope, as_text, fill, fill_text, look_up};
use crate::agui::Reason;
use crate::toml_reader::Section;
use crate::upstream::service::header_name;
use crate::upstream::{Link, Request, UpstreamError};

const UNSAFE_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A header loses spaces at its ends and cannot hold line breaks.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct RequestTemplate {
    method: Method,
    pub path: String,
    query: Value,
    headers: Value,
    json: Value,
    form: Value,
    pub used: Used,
}

impl RequestTemplate {
    pub fn new(method: Method) -> Self {
        let (query, headers, json, form) = Default::default();
        Self { method, path: String::new(), query, headers, json, form, used: Used::default() }
    }

    /// Lays the keys of `section` over those that a preset has set. Tables are merged.
    pub fn read(&mut self, section: &mut Section<'_>) {
        if let Some(method) = section.parsed("method", read_method) {
            self.method = method;
        }
        if let Some(path) = section.exact_text("path") {
            self.path = path.trim().trim_start_matches('/').to_owned();
            if path.contains(['?', '#']) || path.contains("://") {
                section.problem("path", "takes only a path below `url`; a query goes in `query`");
            }
        }
        if let Some(json) = section.get::<Value>("request") {
            json_patch::merge(&mut self.json, &json);
        }
        for (key, table) in
            [("query", &mut self.query), ("form", &mut self.form), ("request_headers", &mut self.headers)]
        {
            if let Some(members) = section.get::<Map<String, Value>>(key) {
                json_patch::merge(table, &members.into());
            }
        }
    }

    /// Reports what is wrong with the whole. `allowed` are the placeholders' names, and `kept` the keys of `keep`.
    pub fn check(&mut self, section: &Section<'_>, allowed: &[&str], kept: &[String]) {
        let path = Value::from(self.path.as_str());
        let templates = [
            ("path", &path),
            ("query", &self.query),
            ("request_headers", &self.headers),
            ("request", &self.json),
            ("form", &self.form),
        ];
        for (key, template) in templates {
            self.used.add(template, allowed, kept, section, key);
        }
        for (name, value) in members(&self.headers) {
            if let Err(problem) = header_name(name) {
                section.problem("request_headers", problem);
            } else if HeaderValue::try_from(&*as_text(value)).is_err() {
                section.problem("request_headers", format_args!("{name} holds characters that a header cannot"));
            }
        }
        if !self.json.is_null() && !self.form.is_null() {
            section.problem("form", "cannot be set together with `request`");
        }
        if self.method == Method::GET && !(self.json.is_null() && self.form.is_null()) {
            section.problem("method", "a GET has no body; put its values in `query`");
        }
    }

    pub fn has_all_values(&self, scope: &Scope) -> bool {
        self.used.all().all(|placeholder| look_up(placeholder, scope).is_some())
    }

    /// `input_path` is the `path` of the request that carries the input, which may have been left on `url`.
    pub fn build(&self, link: &Link, input_path: &str, scope: &Scope) -> Result<Request, UpstreamError> {
        let mut url = self.url(link, input_path, scope)?;
        for (name, value) in pairs(&self.query, scope) {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        let mut request = link.request(self.method.clone(), url);
        if !self.json.is_null() {
            request = request.json(&fill(&self.json, scope));
        } else if !self.form.is_null() {
            request = request.form(&pairs(&self.form, scope));
        }
        Ok(request.headers(self.filled_headers(scope)))
    }

    pub fn url(&self, link: &Link, input_path: &str, scope: &Scope) -> Result<Url, UpstreamError> {
        let mut url = link.url(&[]);
        if self.path.is_empty() && input_path.is_empty() {
            return Ok(url);
        }
        let base = url.path().trim_end_matches('/');
        let mut path = base.strip_suffix(&format!("/{}", input_path.trim_end_matches('/'))).unwrap_or(base).to_owned();
        for segment in self.path.split('/').filter(|_| !self.path.is_empty()) {
            let filled = fill_text(segment, scope, |value| utf8_percent_encode(value, UNSAFE_IN_PATH).to_string());
            // No escape keeps these from naming another resource.
            if filled != segment && matches!(filled.as_str(), "" | "." | "..") {
                let problem = format_args!("{segment} in `path` is empty or only dots");
                return Err(UpstreamError::new(Reason::NothingToSend, problem));
            }
            path = format!("{path}/{filled}");
        }
        url.set_path(&path);
        Ok(url)
    }

    fn filled_headers(&self, scope: &Scope) -> HeaderMap {
        let header = |(name, template): (&String, &Value)| {
            let escape = |value: &str| utf8_percent_encode(value, UNSAFE_IN_HEADER).to_string();
            let text = Some(fill_text(&as_text(template), scope, escape)).filter(|text| !text.is_empty())?;
            Some((header_name(name).ok()?, HeaderValue::try_from(text).ok()?))
        };
        members(&self.headers).filter_map(header).collect()
    }
}

fn members(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn pairs(table: &Value, scope: &Scope) -> Vec<(String, String)> {
    let pair = |(name, value): (&String, &Value)| Some((name.clone(), as_text(&fill(value, scope)?).into_owned()));
    members(table).filter_map(pair).collect()
}

fn read_method(name: &str) -> Result<Method, &'static str> {
    let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let method = known.into_iter().find(|method| name.eq_ignore_ascii_case(method.as_str()));
    method.ok_or("must be GET, POST, PUT, PATCH or DELETE")
}
