//! AWS Signature Version 4.

use std::time::SystemTime;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, Method};
use url::Url;

use super::{CredentialError, set_secret};

pub(super) struct Signer {
    pub(super) keys: aws_credential_types::Credentials,
    pub(super) region: String,
    pub(super) service: String,
}

impl Signer {
    pub(super) fn sign(
        &self,
        method: &Method,
        url: &Url,
        headers: &mut HeaderMap,
        body: &[u8],
        time: SystemTime,
    ) -> Result<(), CredentialError> {
        let unsignable = || CredentialError("the request cannot be signed".to_owned());
        // Left by an earlier signature.
        headers.remove("x-amz-date");
        headers.remove("x-amz-security-token");
        // Proxies on the way may change any other header.
        let signed = headers.iter().filter(|(name, _)| *name == CONTENT_TYPE || name.as_str().starts_with("x-amz"));
        let signed = signed.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let request = SignableRequest::new(method.as_str(), url.as_str(), signed, SignableBody::Bytes(body));
        let identity = self.keys.clone().into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name(&self.service).time(time);
        let params = params.settings(SigningSettings::default()).build().map_err(|_| unsignable())?;
        let signature = request.and_then(|request| sign(request, &params.into())).map_err(|_| unsignable())?;
        for (name, value) in signature.output().headers() {
            set_secret(headers, HeaderName::try_from(name).map_err(|_| unsignable())?, value)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::issuer::moment;

    #[test]
    fn an_encoded_arn_is_signed_as_botocore_signs_it_also_the_second_time() {
        let keys = aws_credential_types::Credentials::new("AKIDEXAMPLE", "secret", None, None, "test");
        let signer = Signer { keys, region: "us-east-1".into(), service: "bedrock-agentcore".into() };
        let arn = "arn%3Aaws%3Abedrock-agentcore%3Aus-east-1%3A111122223333%3Aruntime%2Fdemo-abc";
        let url =
            format!("https://bedrock-agentcore.us-east-1.amazonaws.com/runtimes/{arn}/invocations?qualifier=DEFAULT");
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, "application/json".parse().unwrap())]);
        for time in ["2026-06-01T00:00:00Z", "2027-01-01T00:00:00Z"] {
            signer.sign(&Method::POST, &url.parse().unwrap(), &mut headers, b"{}", moment(time).unwrap()).unwrap();
        }
        let signature = headers["authorization"].to_str().unwrap().rsplit_once('=').unwrap().1;
        assert_eq!(signature, "0feffbbca78e32afae568bf9b340ef20a94b0beac8fee617292df4d620483cee");
    }
}
