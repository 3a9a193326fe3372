use super::{recorded, sample};
use crate::support::*;

fn recorded_names(section: &str) -> Vec<String> {
    serde_json::from_value(recorded(section)).unwrap()
}

#[tokio::test]
async fn its_configuration_is_accepted() {
    let launch = Launch::new(&std::fs::read_to_string(sample("gateway.toml")).unwrap())
        .env("JWT_SECRET", tokens::SECRET)
        .env("KEY", "a stand-in key of at least 32 bytes")
        .env("OTHER_KEY", "another-stand-in-key-of-at-least-32-bytes");
    let (accepted, printed) = launch.output(&["check"]).await;
    assert!(accepted, "{printed}");
}

#[tokio::test]
async fn its_routes_remain() {
    let gateway = Gateway::start("").await;
    let described = gateway.get("/openapi.json").await.json;
    for route in recorded_names("routes") {
        let (method, path) = route.split_once(' ').unwrap();
        assert!(described["paths"][path][method].is_object(), "{route} is gone");
    }
}

#[tokio::test]
async fn its_flags_and_variables_remain() {
    let launch = Launch::new("");
    for entry in recorded_names("flags") {
        let mut arguments: Vec<&str> = entry.split(' ').collect();
        let name = arguments.pop().unwrap();
        arguments.push("--help");
        let (succeeded, help) = launch.output(&arguments).await;
        let mut words = help.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_');
        assert!(succeeded && words.any(|word| word == name), "{entry} is gone:\n{help}");
    }
}
