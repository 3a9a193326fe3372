//! What a verified token says about its bearer.

use serde_json::{Map, Value};

use super::{Caller, bad_token};
use crate::refusal::Refusal;
use crate::toml_reader::Section;

const MAX_SUBJECT_BYTES: usize = 512;

/// Each is a list, or a string of names with spaces between them.
const SCOPE_CLAIMS: [&str; 3] = ["scope", "scp", "permissions"];

type Claims = Map<String, Value>;

pub(super) struct ClaimRules {
    /// Keeps one provider's `alice` apart from another's.
    pub(super) provider: Option<String>,
    pub(super) subject: String,
    pub(super) audience: String,
    permissions: Vec<String>,
    /// All that this provider may grant, if the operator limits that.
    allowed_permissions: Option<Vec<String>>,
}

impl ClaimRules {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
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

    pub(super) fn permissions(&self, claims: &Claims) -> Vec<String> {
        let mut permissions = Vec::new();
        for claim in SCOPE_CLAIMS.into_iter().filter_map(|name| claims.get(name)) {
            match claim {
                Value::String(text) => permissions.extend(text.split_whitespace().map(str::to_owned)),
                Value::Array(_) => permissions.extend(names(claim)),
                _ => {}
            }
        }
        permissions.extend(self.permissions.iter().filter_map(|path| find(claims, path)).flat_map(names));
        if let Some(allowed) = &self.allowed_permissions {
            permissions.retain(|permission| allowed.contains(permission));
        }
        permissions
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
