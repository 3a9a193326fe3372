//! Each source of each cloud. Signatures are checked by botocore in `tests/frameworks`.

use serde_json::{Value, json};

use super::{fields, signing_in, token};
use crate::support::*;

const AWS: &str = "kind = 'aws', region = 'eu-west-1', service = 'bedrock'";
const AZURE: &str = "kind = 'azure', scope = 'https://ai.azure.com/.default'";
const FAR_OFF: &str = "2999-01-01T00:00:00Z";

/// The request that a run makes, with these variables and a file called `file`.
async fn sent(credentials: &str, variables: &[(&str, &str)], file: &str) -> Seen {
    let (upstream, _) = chat::echo().await;
    let launch = signing_in(&upstream, credentials).file("file", file).file("subject", "from-kubernetes\n");
    let gateway = variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).start().await;
    assert_eq!(gateway.run(&say("t", "hi")).await.text(), "re: hi");
    upstream.last()
}

async fn bearer(credentials: &str, variables: &[(&str, &str)], file: &str) -> String {
    sent(credentials, variables, file).await.header("authorization").unwrap().replace("Bearer ", "")
}

#[tokio::test]
async fn aws_keys_come_from_each_source() {
    let keys = |id: &str| json!({"AccessKeyId": id, "SecretAccessKey": "s", "Token": "t+/=", "Expiration": FAR_OFF});
    let text = |text: &str| Reply::new(200, "text/plain").bytes(text.to_owned());
    let issuer = Upstream::start(move |seen| {
        let is_in_session = seen.header("x-aws-ec2-metadata-token") == Some("session");
        match (seen.method.as_str(), seen.path.as_str()) {
            ("POST", "/")
                if fields(seen)["WebIdentityToken"] == "from-kubernetes" && fields(seen)["RoleArn"] == "r" =>
            {
                text(&format!(
                    "<AssumeRoleWithWebIdentityResponse><Credentials>\n<AccessKeyId>WEB</AccessKeyId>\
                     <SecretAccessKey>s</SecretAccessKey><SessionToken>\n t+/=\n</SessionToken>\
                     <Expiration>{FAR_OFF}</Expiration></Credentials></AssumeRoleWithWebIdentityResponse>"
                ))
            }
            ("GET", "/") if seen.header("authorization") == Some("from-kubernetes") => Reply::json(200, &keys("POD")),
            ("PUT", "/latest/api/token") => text("session"),
            ("GET", "/latest/meta-data/iam/security-credentials/") if is_in_session => text("r"),
            ("GET", "/latest/meta-data/iam/security-credentials/r") if is_in_session => Reply::json(200, &keys("EC2")),
            _ => Reply::json(403, &json!({})),
        }
    });
    let issuer = issuer.await;
    let url = issuer.url.as_str();
    let profiles = "[default]\r\naws_access_key_id = OTHER\r\n[work]\r\naws_access_key_id = FILE\r\n\
                    aws_secret_access_key=s\r\naws_session_token = t+/=\r\n";
    let sources: [(&str, &[(&str, &str)]); 5] = [
        ("ENV", &[("AWS_ACCESS_KEY_ID", "ENV"), ("AWS_SECRET_ACCESS_KEY", "s"), ("AWS_SESSION_TOKEN", "t+/=")]),
        ("WEB", &[("AWS_WEB_IDENTITY_TOKEN_FILE", "subject"), ("AWS_ROLE_ARN", "r"), ("AWS_ENDPOINT_URL_STS", url)]),
        ("FILE", &[("AWS_SHARED_CREDENTIALS_FILE", "file"), ("AWS_PROFILE", "work")]),
        ("POD", &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "subject")]),
        ("EC2", &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", url), ("AWS_EC2_METADATA_DISABLED", "false")]),
    ];
    for (id, variables) in sources {
        let seen = sent(AWS, variables, profiles).await;
        let signature = seen.header("authorization").unwrap();
        assert!(signature.starts_with(&format!("AWS4-HMAC-SHA256 Credential={id}/")), "{signature}");
        assert!(signature.contains("/eu-west-1/bedrock/aws4_request"), "{signature}");
        assert_eq!(seen.header("x-amz-security-token"), Some("t+/="));
    }
}

#[tokio::test]
async fn entra_tokens_come_from_each_source() {
    let issuer = Upstream::start(|seen| {
        let sent = fields(seen);
        let has = |key: &str, value: &str| sent.get(key).is_some_and(|sent| sent == value);
        let is_app = has("grant_type", "client_credentials") && has("scope", "https://ai.azure.com/.default");
        let is_managed = |version| has("resource", "https://ai.azure.com") && has("api-version", version);
        let managed = |token| Reply::json(200, &json!({"access_token": token, "expires_on": "32472144000"}));
        match seen.path.split('?').next().unwrap() {
            _ if !has("client_id", "app") => Reply::json(400, &json!({})),
            "/tenant/oauth2/v2.0/token" if is_app && has("client_secret", "s") => token("by-secret", 3599),
            "/tenant/oauth2/v2.0/token"
                if is_app
                    && has("client_assertion", "from-kubernetes")
                    && has("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer") =>
            {
                token("by-workload", 3599)
            }
            "/" if is_managed("2019-08-01") && seen.header("x-identity-header") == Some("h") => {
                managed("by-app-service")
            }
            "/metadata/identity/oauth2/token"
                if is_managed("2018-02-01") && seen.header("metadata") == Some("true") =>
            {
                managed("by-machine")
            }
            _ => Reply::json(400, &json!({})),
        }
    });
    let issuer = issuer.await;
    let (url, authority) = (issuer.url.as_str(), format!("{}/", issuer.url));
    let ids = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "app"), ("AZURE_AUTHORITY_HOST", &authority)];
    let sources: [(&str, &[(&str, &str)]); 4] = [
        ("by-secret", &[("AZURE_CLIENT_SECRET", "s")]),
        ("by-workload", &[("AZURE_FEDERATED_TOKEN_FILE", "subject")]),
        ("by-app-service", &[("IDENTITY_ENDPOINT", url), ("IDENTITY_HEADER", "h")]),
        ("by-machine", &[("AZURE_POD_IDENTITY_AUTHORITY_HOST", url)]),
    ];
    for (expected, variables) in sources {
        assert_eq!(bearer(AZURE, &[&ids, variables].concat(), "").await, expected);
    }
}

#[tokio::test]
async fn google_tokens_come_from_each_source() {
    const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
    let issuer = Upstream::start(|seen| {
        let sent = fields(seen);
        let has = |key: &str, value: &str| sent.get(key).is_some_and(|sent| sent == value);
        let is_local = seen.header("metadata-flavor") == Some("Google");
        let is_federated = seen.header("authorization") == Some("Bearer federated");
        match seen.path.split('?').next().unwrap().rsplit('/').next().unwrap() {
            "token" if is_local && has("scopes", SCOPE) => token("by-metadata", 3599),
            "identity" if is_local && has("audience", "https://run") => Reply::new(200, "text/html").bytes("own-id"),
            "oauth" if has("grant_type", "refresh_token") && has("refresh_token", "r") => token("by-user", 3599),
            "sts" if has("subject_token", "from-kubernetes") && has("audience", "pool") => token("federated", 3599),
            "sa:generateAccessToken" if is_federated && seen.body["scope"] == json!([SCOPE]) => {
                Reply::json(200, &json!({"accessToken": "borrowed", "expireTime": FAR_OFF}))
            }
            "sa:generateIdToken" if is_federated && seen.body["audience"] == "https://run" => {
                Reply::json(200, &json!({"token": "borrowed-id"}))
            }
            _ => Reply::json(400, &json!({})),
        }
    });
    let issuer = issuer.await;
    let at = |path: &str| format!("{}/{path}", issuer.url);
    let (access, id) = ("kind = 'google'", "kind = 'google', audience = 'https://run'");
    let metadata = [("GCE_METADATA_HOST", issuer.url.trim_start_matches("http://")), ("NO_GCE_CHECK", "false")];
    assert_eq!(bearer(access, &metadata, "").await, "by-metadata");
    assert_eq!(bearer(id, &metadata, "").await, "own-id");

    let named = [("GOOGLE_APPLICATION_CREDENTIALS", "file")];
    let external = json!({"type": "external_account", "audience": "pool", "token_url": at("sts"),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "credential_source": {"file": "subject"}});
    let borrowing = json!({"service_account_impersonation_url": at("sa:generateAccessToken")});
    let impersonated = json!({"type": "impersonated_service_account", "source_credentials": external});
    let files: [(&str, Value, &str); 4] = [
        (access, external.clone(), "federated"),
        (access, with(external.clone(), borrowing.clone()), "borrowed"),
        (id, with(external, borrowing.clone()), "borrowed-id"),
        (access, with(impersonated, borrowing), "borrowed"),
    ];
    for (credentials, file, expected) in files {
        assert_eq!(bearer(credentials, &named, &file.to_string()).await, expected);
    }
    let user = json!({"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r",
        "token_uri": at("oauth"), "quota_project_id": "billed"});
    let seen = sent(access, &named, &user.to_string()).await;
    assert_eq!(seen.header("authorization"), Some("Bearer by-user"));
    assert_eq!(seen.header("x-goog-user-project"), Some("billed"));
}
