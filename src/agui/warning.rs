//! What of the caller's did not reach the model. The terminal event lists it in `metadata.warnings`.

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps the terminal event small when a long thread has something left out of every message.
const MAX_WARNINGS: usize = 100;

/// `docs/protocol.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    MessageIgnored,
    MessageWaiting,
    MessageRefused,
    MessageBlocked,
    MessageShortened,
    InputMasked,
    InstructionsIgnored,
    PartUnknown,
    MediaUnsupported,
    MediaNotAllowed,
    MediaMissing,
    MediaTooLarge,
    MediaRefused,
    HistoryShortened,
    ContextRefused,
    ContextIgnored,
    StateIgnored,
    ToolsIgnored,
    ToolsUnavailable,
    PropsIgnored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Warning {
    code: WarningCode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    /// The file's place in the message's `content`, counted from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    part: Option<usize>,
}

impl Warning {
    pub fn new(code: WarningCode, message_id: Option<&str>) -> Self {
        Self { code, message_id: message_id.map(str::to_owned), part: None }
    }

    pub fn of_part(code: WarningCode, message_id: &str, part: usize) -> Self {
        Self { part: Some(part), ..Self::new(code, Some(message_id)) }
    }

    pub fn code(&self) -> WarningCode {
        self.code
    }
}

/// A run's warnings, each once. Whoever builds an upstream request can add to them.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<Warning>>);

impl Warnings {
    pub fn add(&self, code: WarningCode, message_id: Option<&str>) {
        self.push(Warning::new(code, message_id));
    }

    /// Past the limit, only the first warning of each code is kept.
    pub fn push(&self, warning: Warning) {
        let mut warnings = self.0.lock();
        let is_full = warnings.len() >= MAX_WARNINGS;
        if !warnings.iter().any(|known| *known == warning || (is_full && known.code == warning.code)) {
            warnings.push(warning);
        }
    }

    pub fn has(&self, code: WarningCode) -> bool {
        self.0.lock().iter().any(|warning| warning.code == code)
    }

    pub fn list(&self) -> Vec<Warning> {
        self.0.lock().clone()
    }

    pub fn into_list(self) -> Vec<Warning> {
        self.0.into_inner()
    }
}
