use crate::support::*;

#[tokio::test]
async fn check_reports_every_mistake_with_file_line_and_key() {
    let config = "\
[server]
keep_alive = 15
cors_origin = []
default_agent = 'nobody'
[store]
url = 'postgres://u:hunter2@db/x'
[auth.jwt]
jwks_url = 'https://id.example.com/keys'
[limits]
burst = 3
[agents.a]
url = 'localhost:8000'
api_key = 'sk-hunter2'
[agents.b]
kind = 'langchain'
[agents.c]
kind = 'demo'
api_key_env = 'UNSET'
history = 'both'
[[agents.c.remote_tools]]
name = 'two words'
";
    let (passed, said) = Launch::new(config).output(&["check"]).await;
    let expected = [
        "2: server.keep_alive: needs a unit",
        "3: server.cors_origin: unknown key; did you mean cors_origins?",
        "4: server.default_agent: must be one of a, b, c",
        "6: store.url: holds a password",
        "8: auth.jwt.jwks_url: needs issuer and audience",
        "10: limits.burst: needs runs_per_minute",
        "11: agents.a.model: is required",
        "12: agents.a.url: must be a URL",
        "13: agents.a.api_key: a secret is never written in the file",
        "15: agents.b.kind: must be one of",
        "18: agents.c.api_key_env: the environment variable UNSET is not set",
        "19: agents.c.history: unknown variant",
        "21: agents.c.remote_tools[0].name: must be 1 to 64",
    ];
    assert!(!passed && said.lines().count() == expected.len() && !said.contains("hunter2"), "{said}");
    for (line, start) in said.lines().zip(expected) {
        assert!(line.starts_with(&format!("gateway.toml:{start}")), "{line}");
    }
    assert!(Launch::new("[server]\nlisten = 'open\n").output(&["check"]).await.1.starts_with("gateway.toml:2: "));
    assert!(Launch::new("").output(&["check", "--config", "absent.toml"]).await.1.starts_with("absent.toml: "));
}

#[tokio::test]
async fn a_file_works_as_people_save_it() {
    let (upstream, _) = chat::echo().await;
    for path in ["/v1", "/v1/", "/v1/chat/completions/"] {
        let config = format!(
            "\u{feff}[store]\r\nurl = ' Memory '\r\n[agents.a]\r\nkind = 'OpenAI-Chat'\r\nurl = ' {}{path} '\r\nmodel = 'm'\r\nhistory = 'Stored'\r\n",
            upstream.url
        );
        assert_eq!(Gateway::start(&config).await.run(&say("t", "hi")).await.text(), "re: hi");
        assert_eq!(upstream.last().path, "/v1/chat/completions");
    }
}

#[tokio::test]
async fn flags_serve_one_agent_and_beat_variables_which_beat_the_file() {
    let (upstream, _) = chat::echo().await;
    let launch = Launch::new("not even read").env("AGUI_UPSTREAM_API_KEY", "k").env("AGUI_MODEL", "loses");
    let gateway = launch.args(&["--upstream", &upstream.url, "--model", "it's \"m\""]).start().await;
    gateway.run(&say("t", "hi")).await;
    assert_eq!(
        (upstream.last().header("authorization"), upstream.last().body["model"].as_str()),
        (Some("Bearer k"), Some("it's \"m\""))
    );
    assert!(gateway.launch.path("agui-gateway.db").exists());

    let gateway =
        Launch::new("[store]\nurl = 'sqlite://file.db'").env("AGUI_STORE", "sqlite://variable.db").start().await;
    assert!(gateway.launch.path("variable.db").exists() && !gateway.launch.path("file.db").exists());
    assert!(Launch::new("").output(&["check", "--upstream", &upstream.url]).await.1.contains("model: is required"));
}

#[tokio::test]
async fn the_shipped_file_is_valid() {
    let (passed, said) = Launch::new(include_str!("../../../gateway.toml")).output(&["check", "--probe"]).await;
    assert!(passed, "{said}");
}

#[tokio::test]
async fn a_syntax_error_is_the_only_mistake_reported() {
    let (passed, said) = Launch::new("[server]\nlisten = \n").output(&["check"]).await;
    assert!(!passed && said.lines().all(|line| line.starts_with("gateway.toml:2: ")), "{said}");
}
