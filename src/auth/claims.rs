//! What a verified token says about its bearer.

use serde_json::{Map, Value};

use super::{Caller, bad_token};
use crate::refusal::Refusal;
use crate::toml_reader::Section;

pub(super) const MAX_SUBJECT_BYTES: usize = 512;

/// Some providers grant any scope that a client asks for.
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];

type Claims = Map<String, Value>;

pub(super) struct ClaimRules {
    /// Keeps one provider's `alice` apart from another's.
    pub(super) provider: Option<String>,
    pub(super) subject: String,
    pub(super) audience: String,
    permissions: Vec<String>,
    /// All that this provider may grant, if the operator limits that.
    allowed_permissions: Option<Vec<String>>,
    /// What it may not grant otherwise.
    withheld: Option<String>,
    /// `auth.permission`, which a scope always satisfies.
    entry: Option<String>,
}

impl ClaimRules {
    pub(super) fn read(section: &mut Section<'_>, entry: Option<&str>, withheld: Option<&str>) -> Self {
        let plain = |name: &str| {
            let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            is_plain.then(|| name.to_owned()).ok_or("takes only letters, digits, _ and -")
        };
        if section.has("audience_claim") && section.is_blank("audience") {
            section.problem("audience_claim", "needs audience");
        }
        Self {
            provider: section.parsed("name", plain),
            subject: section.text("subject_claim").unwrap_or_else(|| "sub".to_owned()),
            audience: section.text("audience_claim").unwrap_or_else(|| "aud".to_owned()),
            permissions: section.texts("permission_claims").unwrap_or_default(),
            allowed_permissions: section.texts("allowed_permissions"),
            withheld: withheld.map(str::to_owned),
            entry: entry.map(str::to_owned),
        }
    }

    pub(super) fn caller(&self, claims: &Claims) -> Result<Caller, Refusal> {
        let subject = match find(claims, &self.subject) {
            Some(Value::String(text)) if !text.trim().is_empty() && text.len() <= MAX_SUBJECT_BYTES => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => return Err(bad_token("the token has no usable subject")),
        };
        Ok(Caller::of_token(self.provider.as_deref(), &subject))
    }

    pub(super) fn is_meant_for(&self, claims: &Claims, audience: &[String]) -> bool {
        let claim = find(claims, &self.audience).filter(|claim| !claim.is_object());
        claim.is_some_and(|claim| names(claim).iter().any(|name| audience.contains(name)))
    }

    pub(super) fn names_an_audience(&self, claims: &Claims) -> bool {
        find(claims, &self.audience).is_some_and(|claim| !names(claim).is_empty())
    }

    /// Where permissions are groups or roles, a scope must not pass for one.
    pub(super) fn takes_scopes(&self) -> bool {
        self.permissions.is_empty()
    }

    pub(super) fn permissions(&self, claims: &Claims) -> Vec<String> {
        let mut permissions = Vec::new();
        for claim in SCOPE_CLAIMS {
            let counts = self.takes_scopes() || self.permissions.iter().any(|listed| listed == claim);
            permissions
                .extend(words(claims, claim).into_iter().filter(|scope| counts || self.entry.as_ref() == Some(scope)));
        }
        permissions.extend(words(claims, "permissions"));
        permissions.extend(self.permissions.iter().filter_map(|path| find(claims, path)).flat_map(names));
        permissions.retain(|permission| match &self.allowed_permissions {
            Some(allowed) => allowed.contains(permission),
            None => self.withheld.as_ref() != Some(permission),
        });
        permissions
    }
}

/// A list, or a string of names with spaces between them.
fn words(claims: &Claims, name: &str) -> Vec<String> {
    match claims.get(name) {
        Some(Value::String(text)) => text.split_whitespace().map(str::to_owned).collect(),
        Some(list @ Value::Array(_)) => names(list),
        _ => Vec::new(),
    }
}

/// A dot leads into an object, unless it is part of a name such as `https://example.com/roles`.
fn find<'c>(claims: &'c Claims, path: &str) -> Option<&'c Value> {
    let below = |(dot, _)| find(claims.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
    claims.get(path).or_else(|| path.match_indices('.').find_map(below))
}

/// A string is one name, since a group's may have spaces. An object has its names as keys.
fn names(claim: &Value) -> Vec<String> {
    match claim {
        Value::String(name) if !name.is_empty() => vec![name.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().filter(|item| !item.is_object()).flat_map(names).collect(),
        Value::Object(members) => {
            let granted = members.iter().filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
            granted.map(|(name, _)| name.clone()).collect()
        }
        _ => Vec::new(),
    }
}
