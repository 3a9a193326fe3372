//! Built-in configurations. Each is a whole file with one agent, named after it, that an operator could have written.

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

const PRESETS: &[Preset] = &[
    Preset { name: "n8n", text: include_str!("presets/n8n.toml") },
    Preset { name: "dify", text: include_str!("presets/dify.toml") },
    Preset { name: "flowise", text: include_str!("presets/flowise.toml") },
    Preset { name: "langserve", text: include_str!("presets/langserve.toml") },
];

pub fn named(name: &str) -> Result<&'static Preset, String> {
    PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        format!("must be one of {}", PRESETS.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", "))
    })
}
