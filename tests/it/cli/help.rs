//! What the command says about itself.

use crate::support::Launch;

#[tokio::test]
async fn a_subcommands_help_has_its_own_flags_and_the_servers_still_work_after_it() {
    let launch = Launch::new("");
    let (_, help) = launch.output(&["token", "--help"]).await;
    let flags = help.lines().filter_map(|line| line.trim().split(' ').next()).filter(|word| word.starts_with("--"));
    assert_eq!(flags.collect::<std::collections::BTreeSet<_>>(), ["--config", "--lifetime", "--scope", "--sub"].into());
    assert!(launch.output(&["--help"]).await.1.contains("--upstream"));
    assert!(launch.output(&["check", "--upstream", "http://127.0.0.1:1", "--model", "m"]).await.0);
}

#[tokio::test]
async fn schema_prints_json_whatever_the_file_has() {
    let (passed, printed) = Launch::new("not toml").output(&["schema"]).await;
    let schema: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert!(passed && schema["definitions"]["agent"]["properties"]["instructions_file"]["type"] == "string");
}
