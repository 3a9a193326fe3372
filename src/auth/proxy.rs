//! Sign-in by a proxy in front, which names the user in a header.

use http::{HeaderMap, HeaderName};

use super::claims::MAX_SUBJECT_BYTES;
use super::{Caller, Principal, bad_token};
use crate::refusal::Refusal;
use crate::toml_reader::Section;

pub(super) struct Proxy {
    user_header: HeaderName,
    permissions_header: Option<HeaderName>,
}

impl Proxy {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        let header_name = |name: &str| name.trim().parse::<HeaderName>().map_err(|_| "is not a header's name");
        if !section.has("user_header") {
            section.problem("user_header", "is required: the header in which the proxy names the user");
        }
        let permissions_header = section.parsed("permissions_header", header_name);
        Some(Self { user_header: section.parsed("user_header", header_name)?, permissions_header })
    }

    /// `headers` have come from a trusted proxy. `None` if it names nobody.
    pub(super) fn principal(&self, headers: &HeaderMap) -> Result<Option<Principal>, Refusal> {
        let name = match lines(headers, &self.user_header)?[..] {
            [] => return Ok(None),
            [name] if name.len() <= MAX_SUBJECT_BYTES => name,
            [_] => return Err(bad_token("the proxy's name for the user is over 512 bytes")),
            // One of them may be the client's own.
            _ => {
                return Err(bad_token("the proxy names more than one user; it must replace the header, not add to it"));
            }
        };
        let lists = self.permissions_header.as_ref().map(|header| lines(headers, header)).transpose()?;
        let groups = lists.into_iter().flatten().flat_map(|list| list.split(',')).map(str::trim);
        let permissions = groups.filter(|group| !group.is_empty()).map(str::to_owned).collect();
        Ok(Some(Principal::new(Caller::new(format!("proxy:{name}")), permissions)))
    }
}

/// Read with losses, two names could become one.
fn lines<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Result<Vec<&'h str>, Refusal> {
    let texts = headers.get_all(name).iter().map(|line| str::from_utf8(line.as_bytes().trim_ascii()));
    let texts = texts.filter(|text| *text != Ok("")).collect::<Result<_, _>>();
    texts.map_err(|_| bad_token("the proxy's headers must be UTF-8"))
}
