//! `<key>_env` and `<key>_file`.

use crate::support::*;

#[tokio::test]
async fn any_text_comes_from_a_variable_or_a_file() {
    let (upstream, _) = chat::echo().await;
    let config = "[server]\ncors_origins_file = 'origins'\nkeep_alive_env = 'QUIET'\n\
        [guards.cards]\npatterns_file = 'patterns'\n\
        [agents.a]\nkind_env = 'KIND'\nurl_env = 'URL'\nmodel_env = 'MODEL'\ninstructions_file = 'prompt.md'\n\
        guards = 'cards'\nheaders = { x-team_env = 'TEAM' }";
    let launch = Launch::new(config)
        .file("origins", "https://a.example\r\n\r\nhttps://b.example\r\n")
        .file("patterns", "apple\r\npear\r\n")
        .file("prompt.md", "\u{feff}Quote ${PRICE}.\r\nBe brief.\r\n")
        .env("URL", &format!("{}/v1", upstream.url));
    let variables = [("QUIET", "3s"), ("KIND", "openai-chat"), ("MODEL", " small\n"), ("TEAM", "blue")];
    let gateway = variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).start().await;

    let answer = gateway.with_header("origin", "https://b.example").post("/v1/ag-ui", &say("t", "a pear")).await;
    assert_eq!(answer.header("access-control-allow-origin"), "https://b.example");
    let sent = upstream.last();
    assert_eq!((sent.body["model"].as_str(), sent.header("x-team")), (Some("small"), Some("blue")));
    assert_eq!(sent.said()[0], "system: Quote ${PRICE}.\nBe brief.");
    assert!(!sent.said()[1].contains("pear"));

    gateway.launch.write("prompt.md", "Be kind.");
    gateway.logs("was reloaded").await;
    gateway.run(&say("u", "hi")).await;
    assert_eq!(upstream.last().said()[0], "system: Be kind.");
}

#[tokio::test]
async fn a_text_that_cannot_be_had_is_named() {
    let cases = [
        (
            "model = '${MODEL}'",
            "model: ${NAME} is not expanded; to take a text from the environment or a file, add _env",
        ),
        ("model = '${model}'", "model: ${NAME} is not expanded"),
        ("model = 'm'\nextra_body = { a = ['gpt-${SIZE:-mini}'] }", "extra_body: ${NAME} is not expanded"),
        (
            "model = 'm'\nheaders = { authorization = 'Bearer ${KEY}' }",
            "headers.authorization: ${NAME} is not expanded",
        ),
        ("model = 'm'\nheaders = { x-token = 'Bearer ${token}' }", "headers.x-token: ${NAME} is not expanded"),
        ("model = 'm'\nretries = '${N}'", "retries: ${NAME} is not expanded; write the value itself"),
        ("model_env = '${MODEL}'", "model_env: ${NAME} is not expanded; give the variable's name alone"),
        ("model_env = 'BLANK'", "model_env: the environment variable BLANK is empty"),
        ("model = 'm'\n[mcp.s]\ncommand = 'python3 server.py'", "command: is not given to a shell; list its words"),
        ("model_env = 'UNSET'", "model_env: the environment variable UNSET is not set"),
        ("model_env = '$MODEL'", "model_env: must be the name of an environment variable, without a $"),
        ("model_file = 'absent'", "model_file: cannot read absent"),
        ("model = 'm'\nmodel_env = 'MODEL'", "model_env: cannot be set together with model"),
        ("model = 'm'\nbusy_env = 'MODEL'", "busy_env: unknown variant"),
        ("model = 'm'\nretries_env = 'MODEL'", "retries_env: unknown key"),
        ("graph = 'g'", "If this is no Chat Completions API, set `kind`"),
    ];
    let launch = |keys: &str| Launch::new(&format!("[agents.a]\nurl = 'http://127.0.0.1:1'\n{keys}")).env("MODEL", "m");
    for (keys, problem) in cases {
        let (passed, said) = launch(keys).env("BLANK", " ").output(&["check"]).await;
        assert!(!passed && said.contains(problem), "{keys}: {said}");
    }
    assert!(launch("model = 'm'\ninstructions = 'Write `${name}` and $HOME, for ${1}.'").output(&["check"]).await.0);
}

#[tokio::test]
async fn a_file_is_read_in_the_encoding_that_its_mark_names() {
    let utf_16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let (upstream, _) = chat::echo().await;
    let config = format!("[agents.a]\r\nurl = '{}/v1'\r\nmodel = 'm'\r\ninstructions_file = 'prompt'", upstream.url);
    let launch = Launch::new("");
    std::fs::write(launch.path("gateway.toml"), utf_16(&config)).unwrap();
    std::fs::write(launch.path("prompt"), b"Soyez \xE9l\xE9gant.").unwrap();
    let (passed, said) = launch.output(&["check"]).await;
    assert!(!passed && said.contains("save it as UTF-8"), "{said}");

    std::fs::write(launch.path("prompt"), utf_16("Soyez élégant.\r\n")).unwrap();
    launch.start().await.run(&say("t", "hi")).await;
    assert_eq!(upstream.last().said()[0], "system: Soyez élégant.");
}
