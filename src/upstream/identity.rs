//! Tells an upstream who the verified caller is.

use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;

use super::service::{credential, header_name};
use crate::auth::{Principal, Signer};
use crate::toml_reader::Section;

/// Keeps distinct names distinct: a header loses spaces at its ends and cannot hold line breaks.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct Identity {
    header: HeaderName,
    permissions_header: Option<HeaderName>,
    form: Form,
}

enum Form {
    UserId,
    CallersToken,
    Minted { signer: Signer, lifetime: Duration },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Header,
    Forward,
    Mint,
    None,
}

impl Identity {
    pub fn read(section: &mut Section<'_>, own_headers: &HeaderMap) -> Option<Self> {
        if !section.has("mode") {
            section.problem("mode", "is required: header, forward, mint or none");
        }
        let Some(mode) = section.choice("mode") else {
            section.abandon();
            return None;
        };
        let default = match mode {
            Mode::None => return None,
            Mode::Header => HeaderName::from_static("x-user-id"),
            Mode::Forward | Mode::Mint => AUTHORIZATION,
        };
        let header = section.parsed("header", header_name).unwrap_or(default);
        if own_headers.contains_key(&header) {
            section.problem("header", format_args!("{header} is already taken by the API key or `headers`"));
        }
        let permissions_header = section.parsed("permissions_header", header_name);
        if permissions_header.as_ref().is_some_and(|name| *name == header || own_headers.contains_key(name)) {
            section.problem("permissions_header", "is already taken by `header`, the API key or `headers`");
        }
        let form = match mode {
            Mode::Header => Form::UserId,
            Mode::Forward => Form::CallersToken,
            Mode::None => return None,
            Mode::Mint => {
                let (issuer, audience) = (section.text("issuer"), section.text("audience"));
                let subject_claim = section.text("claim").unwrap_or_else(|| "sub".to_owned());
                let lifetime = section.duration("lifetime").unwrap_or(Duration::from_mins(5));
                let (secret, audience_claim) = (section.required_secret("secret")?, "aud".to_owned());
                let signer = Signer { secret, issuer, audience, audience_claim, subject_claim, uses_scope: true };
                Form::Minted { signer, lifetime }
            }
        };
        Some(Self { header, permissions_header, form })
    }

    /// Replaces whatever the caller has sent under the same names.
    pub fn set_in(&self, headers: &mut HeaderMap, principal: &Principal) {
        const UNSAFE_IN_LIST: &AsciiSet = &UNSAFE_IN_HEADER.add(b',');
        headers.remove(&self.header);
        headers.extend(self.value_for(principal).map(|value| (self.header.clone(), value)));
        let Some(name) = &self.permissions_header else { return };
        let encoded = principal.permissions.iter().map(|scope| utf8_percent_encode(scope, UNSAFE_IN_LIST).to_string());
        let list = HeaderValue::try_from(encoded.collect::<Vec<_>>().join(","));
        headers.insert(name, list.unwrap_or(HeaderValue::from_static("")));
    }

    pub fn uses(&self, name: &HeaderName) -> bool {
        self.header == name || self.permissions_header.as_ref() == Some(name)
    }

    pub fn is_callers_token(&self) -> bool {
        matches!(self.form, Form::CallersToken)
    }

    /// `None` where the caller has no token to forward.
    fn value_for(&self, principal: &Principal) -> Option<HeaderValue> {
        let user = principal.caller.user_id();
        match &self.form {
            Form::UserId => utf8_percent_encode(user, UNSAFE_IN_HEADER).to_string().try_into().ok(),
            Form::CallersToken => credential(&self.header, principal.token.as_ref()?.expose()),
            Form::Minted { signer, lifetime } => {
                credential(&self.header, &signer.sign(user, &principal.permissions, *lifetime).ok()?)
            }
        }
    }
}
