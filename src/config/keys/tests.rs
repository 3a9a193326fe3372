use std::collections::BTreeSet;
use std::fmt::Write;

use serde_json::Value;

use super::{Key, groups, schema};
use crate::config::{Config, Source};
use crate::toml_reader::Document;

/// Whatever is called `any...` there stands for a name of the operator's own.
const EVERY_TABLE: &str = include_str!("every_table.toml");

fn paths_in(schema: &Value, root: &Value, path: &str, found: &mut BTreeSet<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return paths_in(root.pointer(&reference[1..]).unwrap(), root, path, found);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        found.insert(format!("{path}{name}"));
        paths_in(property, root, &format!("{path}{name}."), found);
    }
    for other in schema["anyOf"].as_array().into_iter().flatten().chain(schema.get("items")) {
        paths_in(other, root, path, found);
    }
    if schema["additionalProperties"].is_object() {
        paths_in(&schema["additionalProperties"], root, &format!("{path}*."), found);
    }
}

#[test]
fn the_schema_has_exactly_the_keys_that_the_reader_knows() {
    let (file, flags) = (Document::new(None, EVERY_TABLE), Document::new(None, ""));
    Config::read(file.root().unwrap(), flags.root().unwrap(), &Source::default());
    let general = |path: &String| {
        let names =
            path.split('.').map(|name| if name.starts_with("any") { "*" } else { name.split('[').next().unwrap() });
        Vec::from_iter(names).join(".")
    };
    let known: BTreeSet<_> = file.keys_asked.borrow().iter().map(general).filter(|path| !path.ends_with('*')).collect();
    let (schema, mut listed) = (schema().unwrap(), BTreeSet::new());
    paths_in(&schema, &schema, "", &mut listed);
    let (unlisted, unknown) = (Vec::from_iter(known.difference(&listed)), Vec::from_iter(listed.difference(&known)));
    assert!(
        unlisted.is_empty() && unknown.is_empty(),
        "keys.toml lacks {unlisted:?}, and the reader lacks {unknown:?}"
    );
}

#[test]
fn the_schema_takes_the_projects_own_files_and_no_misspelt_key() {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema().unwrap()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    let check =
        |text: &str| schemas.validate(&toml::from_str(text).unwrap(), index).map_err(|error| format!("{error:#}"));
    let presets =
        ["n8n", "dify", "flowise", "langserve"].map(|name| crate::upstream::presets::named(name).unwrap().text);
    for text in presets.into_iter().chain([include_str!("../../../gateway.toml"), EVERY_TABLE]) {
        assert_eq!(check(text), Ok(()));
    }
    assert!(check("agents.a.modle = 'm'").is_err() && check("agents.a.api_key = 'k'").is_err());
}

#[test]
fn the_reference_page_is_made_from_the_same_list() {
    let groups = groups().unwrap();
    let link = |name: &str| {
        let heading = &groups[name].heading;
        let anchor: String = heading
            .to_lowercase()
            .replace(' ', "-")
            .chars()
            .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
            .collect();
        format!("(#{anchor})")
    };
    let mut page = String::new();
    for (name, group) in &groups {
        let level = if name == "file" { "#" } else { "\n##" };
        let about = if group.about.is_empty() { String::new() } else { format!("{}\n\n", group.about) };
        write!(page, "{level} {}\n\n{about}| Key | Type | Default | Meaning |\n|---|---|---|---|\n", group.heading)
            .unwrap();
        for Key { name, kind, default, meaning } in &group.keys {
            let name = if kind == "secret" { format!("`{name}_env`, `{name}_file`") } else { format!("`{name}`") };
            let kind = match kind.split_once(':') {
                Some((form, table)) if groups.contains_key(table) => format!("[{form}]{}", link(table)),
                Some((form, words)) => {
                    format!("{} of `{}`", if form == "text" { "one" } else { "some" }, words.replace('|', "`, `"))
                }
                None => kind.clone(),
            };
            writeln!(page, "| {name} | {kind} | {default} | {meaning} |").unwrap();
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/keys.md");
    if std::env::var_os("WRITE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run `WRITE_DOCS=1 cargo test --lib keys` to write docs/keys.md"
    );
}
