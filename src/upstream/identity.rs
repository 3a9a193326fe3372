//! Tells an upstream who the verified caller is.

use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;

use super::service::{Service, credential, header_name};
use crate::auth::{Principal, Signer};
use crate::toml_reader::Section;

/// Keeps distinct names distinct: a header loses spaces at its ends and cannot hold line breaks.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct Identity {
    pub header: HeaderName,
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
}

impl Identity {
    pub fn read(section: &mut Section<'_>, upstream: &Service) -> Option<Self> {
        if !section.has("mode") {
            section.problem("mode", "is required: header, forward or mint");
        }
        let Some(mode) = section.choice("mode") else {
            section.abandon();
            return None;
        };
        let default = if matches!(mode, Mode::Header) { HeaderName::from_static("x-user-id") } else { AUTHORIZATION };
        let header = section.parsed("header", header_name).unwrap_or(default);
        if upstream.sets_header(&header) {
            section.problem("header", format_args!("{header} is already taken by the API key or `headers`"));
        }
        let form = match mode {
            Mode::Header => Form::UserId,
            Mode::Forward => Form::CallersToken,
            Mode::Mint => {
                let (issuer, audience) = (section.text("issuer"), section.text("audience"));
                let subject_claim = section.text("claim").unwrap_or_else(|| "sub".to_owned());
                let lifetime = section.duration("lifetime").unwrap_or(Duration::from_mins(5));
                Form::Minted {
                    signer: Signer { secret: section.required_secret("secret")?, issuer, audience, subject_claim },
                    lifetime,
                }
            }
        };
        Some(Self { header, form })
    }

    /// `None` where the caller has no token to forward.
    pub fn value_for(&self, principal: &Principal) -> Option<HeaderValue> {
        let user = principal.caller.user_id();
        match &self.form {
            Form::UserId => utf8_percent_encode(user, UNSAFE_IN_HEADER).to_string().try_into().ok(),
            Form::CallersToken => credential(&self.header, principal.token.as_ref()?.expose()),
            Form::Minted { signer, lifetime } => {
                credential(&self.header, &signer.sign(user, &principal.scopes, *lifetime).ok()?)
            }
        }
    }
}
