//! Holds every JSON answer in these tests to the gateway's own description of it.

use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use http::Method;
use serde_json::Value;

use super::Gateway;

const DOCUMENT: &str = "urn:openapi";

struct Description {
    schemas: Schemas,
    /// The method, the path's pattern, the status, and the schema of the answer.
    answers: Vec<(String, String, String, SchemaIndex)>,
    refusals: [SchemaIndex; 2],
}

/// On a thread of its own, since each test has its own runtime.
static DESCRIPTION: LazyLock<Description> = LazyLock::new(|| compile(std::thread::spawn(fetch).join().unwrap()));

/// A gateway without `[auth]` has every route.
#[tokio::main(flavor = "current_thread")]
async fn fetch() -> Value {
    let gateway = Gateway::start("").await;
    gateway.request("GET", "/openapi.json").send().await.unwrap().json().await.unwrap()
}

fn compile(document: Value) -> Description {
    let (mut compiler, mut schemas, mut answers) = (Compiler::new(), Schemas::new(), Vec::new());
    compiler.enable_format_assertions();
    compiler.add_resource(DOCUMENT, document.clone()).unwrap();
    let mut schema_at = |pointer: &str| compiler.compile(&format!("{DOCUMENT}#{pointer}"), &mut schemas).unwrap();
    for (pattern, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            for (status, response) in operation["responses"].as_object().unwrap() {
                if response["content"].get("application/json").is_some() {
                    let path = pattern.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
                    let pointer = format!("/paths/{path}/{method}/responses/{status}/content/application~1json/schema");
                    answers.push((method.to_uppercase(), pattern.clone(), status.clone(), schema_at(&pointer)));
                }
            }
        }
    }
    let refusals = ["Refused", "NumberedRefusal"].map(|name| schema_at(&format!("/components/schemas/{name}")));
    Description { schemas, answers, refusals }
}

pub fn check(method: &Method, path: &str, status: u16, body: &Value) {
    let Description { schemas, answers, refusals } = &*DESCRIPTION;
    let wanted = if status < 400 { status.to_string() } else { format!("{}XX", status / 100) };
    let described =
        answers.iter().filter(|(m, pattern, s, _)| m == method.as_str() && *s == wanted && fits(pattern, path));
    // With another `base_path`, the default one is no route.
    let is_no_route = body["error"]["message"].as_str().is_some_and(|text| text.starts_with("there is no such route"));
    match described.filter(|_| !is_no_route).min_by_key(|(_, pattern, ..)| pattern.matches('{').count()) {
        Some((.., schema)) => {
            if let Err(error) = schemas.validate(body, *schema) {
                panic!("{method} {path} is not answered as described: {error:#}");
            }
        }
        None => {
            let is_refusal = status >= 400 && refusals.iter().any(|schema| schemas.validate(body, *schema).is_ok());
            assert!(is_refusal, "{method} {path} has no description of its {status}: {body}");
        }
    }
}

fn fits(pattern: &str, path: &str) -> bool {
    let [wanted, given] =
        [pattern, path].map(|path| Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty())));
    wanted.len() == given.len()
        && wanted.iter().zip(given).all(|(wanted, given)| wanted.starts_with('{') || *wanted == given)
}
