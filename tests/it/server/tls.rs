//! TLS on the gateway's own listener.

use http::Version;
use rcgen::{CertifiedKey, KeyPair};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::*;

const TLS: &str = "[server]\ntls = { cert_file = 'tls.crt', key_file = 'tls.key' }\n";

fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

fn launch(config: &str, own: &CertifiedKey<KeyPair>) -> Launch {
    Launch::new(&format!("{TLS}{config}"))
        .file("tls.crt", &own.cert.pem())
        .file("tls.key", &own.signing_key.serialize_pem())
}

fn trusting(own: &CertifiedKey<KeyPair>) -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([reqwest::Certificate::from_der(own.cert.der()).unwrap()])
}

async fn answers(gateway: &Gateway, own: &CertifiedKey<KeyPair>) -> bool {
    trusting(own).build().unwrap().get(format!("{}/healthz", gateway.url)).send().await.is_ok()
}

#[tokio::test]
async fn runs_stream_and_cancel_over_both_versions_of_http() {
    let (own, (upstream, _gate)) = (certificate(), chat::echo().await);
    let gateway = launch(&chat::agent(&upstream), &own).start().await;
    for (client, version) in [(trusting(&own), Version::HTTP_2), (trusting(&own).http1_only(), Version::HTTP_11)] {
        let client = client.build().unwrap();
        let post = |text: &str| {
            client.post(format!("{}/v1/ag-ui", gateway.url)).json(&say(&format!("{version:?}{}", text.len()), text))
        };
        let mut waiting = post("wait").send().await.unwrap();
        assert_eq!(waiting.version(), version);
        while !String::from_utf8_lossy(&waiting.chunk().await.unwrap().unwrap()).contains("first") {}
        let long = "long ".repeat(100_000);
        assert_eq!(Answer::to(post(&long)).await.stream(true).text(), format!("re: {long}"));
        drop(waiting);
        upstream.all_closed().await;
    }
    assert_eq!(gateway.metric("agui_runs_total{agent=\"chat\",outcome=\"success\"").await, 2.0);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_it_is_whole_and_open_streams_go_on() {
    let (old, new, (upstream, gate)) = (certificate(), certificate(), chat::echo().await);
    let gateway = launch(&chat::agent(&upstream), &old).start().await;
    let request = trusting(&old).build().unwrap().post(format!("{}/v1/ag-ui", gateway.url)).json(&say("t", "wait"));
    let open = request.send().await.unwrap();

    gateway.launch.write("tls.crt", &new.cert.pem());
    gateway.logs("is not the key of the first certificate").await;
    assert!(answers(&gateway, &old).await);
    gateway.launch.write("tls.key", &new.signing_key.serialize_pem());
    eventually("the new certificate is served", async || answers(&gateway, &new).await).await;
    gate.open();
    assert!(open.text().await.unwrap().contains("RUN_FINISHED"));

    gateway.launch.write("gateway.toml", &chat::agent(&upstream));
    gateway.logs("turning server.tls on or off takes a restart").await;
    assert!(answers(&gateway, &new).await);
}

#[tokio::test]
async fn plain_http_is_told_the_cause_and_a_silent_client_is_dropped() {
    let gateway = launch("[limits]\nheader_timeout = '1s'", &certificate()).start().await;
    let answer = Client::new(&gateway.url.replace("https:", "http:")).get("/healthz").await;
    assert!(answer.status == 400 && answer.text.contains("https://"), "{}", answer.text);
    let mut silent = TcpStream::connect(gateway.url.replace("https://", "")).await.unwrap();
    assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn check_names_what_is_wrong_with_the_files() {
    let own = certificate();
    let cases = [
        ("tls.key", own.cert.pem(), "server.tls.key_file: holds no PEM private key"),
        ("tls.crt", "text".to_owned(), "server.tls.cert_file: holds no PEM certificate"),
        ("gateway.toml", "[server.tls]\ncert_file = 'tls.crt'".to_owned(), "needs cert_file and key_file"),
    ];
    for (name, text, problem) in cases {
        let (passed, output) = launch("", &own).file(name, &text).output(&["check"]).await;
        assert!(!passed && output.contains(problem), "{output}");
    }
    let both = format!("\u{feff}{}{}", own.cert.pem(), own.signing_key.serialize_pem()).replace('\n', "\r\n");
    assert!(launch("", &own).file("tls.crt", &both).file("tls.key", &both).output(&["check"]).await.0);
}
