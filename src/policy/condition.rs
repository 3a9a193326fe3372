//! A rule's `when`, in the Common Expression Language.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, Program};
use serde_json::{Map, Value, json};

use super::rules::RuleCaller;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

pub(super) struct Condition {
    pub(super) text: String,
    program: Program,
    pub(super) reads_arguments: bool,
}

/// The condition gave an error, or something other than true or false. The cause may quote arguments, so it is dropped.
pub(super) struct NotEvaluated;

impl Condition {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let program = Program::compile(text).map_err(|errors| format!("is not valid CEL: {errors}"))?;
        if text.contains("caller.id") && ["'jwt:", "\"jwt:"].iter().any(|start| text.contains(start)) {
            return Err("can never match: caller.id is a token's subject as it is, with no jwt: before it".to_owned());
        }
        let references = program.references();
        let reads_arguments = references.has_variable("args");
        let names_nothing_known = !reads_arguments && !references.has_variable("caller");
        if names_nothing_known && let Some(unknown) = references.variables().first() {
            return Err(format!("names {unknown}; a condition can read args and caller"));
        }
        let condition = Self { text: text.to_owned(), program, reads_arguments };
        let anyone = RuleCaller { id: String::new(), permissions: Vec::new() };
        if names_nothing_known && !condition.holds(&Map::new(), &anyone).is_ok_and(|holds| holds) {
            return Err("is never true, so the rule can never match; a condition can read args and caller".to_owned());
        }
        Ok(condition)
    }

    pub(super) fn holds(&self, arguments: &Map<String, Value>, user: &RuleCaller) -> Result<bool, NotEvaluated> {
        let mut context = Context::with_env(Arc::clone(&ENV));
        context.add_variable_from_value("args", object_to_cel(arguments));
        context.add_variable_from_value("caller", to_cel(&json!({"id": user.id, "permissions": user.permissions})));
        match self.program.execute(&context) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            _ => Err(NotEvaluated),
        }
    }
}

/// The crate's own conversion makes whole numbers unsigned, and `args.count + 1` would then be an error.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => cel::Value::Int(whole),
            None => number.as_f64().map_or(cel::Value::Null, cel::Value::Float),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(members) => object_to_cel(members),
    }
}

fn object_to_cel(members: &Map<String, Value>) -> cel::Value {
    members.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
}
