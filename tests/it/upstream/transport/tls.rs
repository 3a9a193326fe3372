use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::*;

#[tokio::test]
async fn an_https_upstream_needs_a_certificate_that_is_trusted() {
    let (plain, _) = chat::echo().await;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TlsAcceptor::from(Arc::new(tls)));
    let agent = format!(
        "[agents.a]\nmodel = 'm'\nretries = 0\nca_file = 'ca.pem'\nurl = 'https://{}'",
        listener.local_addr().unwrap()
    );
    let behind = plain.url.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut secured) = acceptor.accept(socket).await {
                tokio::io::copy_bidirectional(&mut secured, &mut TcpStream::connect(&behind).await.unwrap()).await.ok();
            }
        }
    });
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (trusted, ending) in [(other.cert.pem(), "unreachable"), (own.cert.pem(), "success")] {
        assert_eq!(
            Launch::new(&agent).file("ca.pem", &trusted).start().await.run(&say("t", "hi")).await.ending(),
            ending
        );
    }
}
