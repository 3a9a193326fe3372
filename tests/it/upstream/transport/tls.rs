use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::*;

/// Also returns the configuration of an agent at its address, and its certificate.
async fn tls_server(protocol: &str) -> (TcpListener, TlsAcceptor, String, String) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let mut tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    tls.alpn_protocols = vec![protocol.into()];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let agent = format!("[agents.a]\nmodel = 'm'\nretries = 0\nca_file = 'ca.pem'\nurl = 'https://{address}'");
    (listener, TlsAcceptor::from(Arc::new(tls)), agent, own.cert.pem())
}

#[tokio::test]
async fn an_https_upstream_needs_a_certificate_that_is_trusted() {
    let (plain, _) = chat::echo().await;
    let (listener, acceptor, agent, own) = tls_server("http/1.1").await;
    let behind = plain.url.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut secured) = acceptor.accept(socket).await {
                tokio::io::copy_bidirectional(&mut secured, &mut TcpStream::connect(&behind).await.unwrap()).await.ok();
            }
        }
    });
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (trusted, ending) in [(other.cert.pem(), "unreachable"), (own, "success")] {
        assert_eq!(
            Launch::new(&agent).file("ca.pem", &trusted).start().await.run(&say("t", "hi")).await.ending(),
            ending
        );
    }
}

#[tokio::test]
async fn an_http2_head_over_the_limit_is_malformed_and_no_outage() {
    for (size, ending) in [(32 << 10, "success"), (65 << 10, "malformed"), (1 << 20, "malformed")] {
        let (listener, acceptor, agent, certificate) = tls_server("h2").await;
        let answer = hyper::service::service_fn(move |request: http::Request<Incoming>| async move {
            request.collect().await.unwrap();
            let events = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\ndata: [DONE]\n\n";
            http::Response::builder().header("x-long", "x".repeat(size)).body(Full::new(events.as_bytes()))
        });
        tokio::spawn(async move {
            let secured = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(secured), answer).await.ok();
        });
        let gateway = Launch::new(&agent).file("ca.pem", &certificate).start().await;
        assert_eq!(gateway.run(&say("t", "hi")).await.ending(), ending, "{size}");
    }
}
