//! What a client asks for when it sends a browser to us, and the code that answers it.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use config::KeyHash;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;
use url::Url;

use crate::{Client, Error, People, Person, client::is_loopback, digest, random};

const CODE_LIFETIME: Duration = Duration::from_mins(5);
const MAX_CODES: u32 = 50;
const MAX_STATE: usize = 4096;

/// The parameters of a request to the authorization endpoint. Others, such as `scope`, mean nothing here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuthorizationRequest {
    response_type: String,
    client_id: String,
    redirect_uri: Option<String>,
    state: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    resource: Option<String>,
}

/// A request that has been checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Authorization {
    pub client: Client,
    pub redirect_uri: String,
    /// The one endpoint that it is for, an upstream's or `_search`, or `None` for the whole gateway.
    pub endpoint: Option<String>,
    state: Option<String>,
    pub(crate) challenge: String,
}

/// A request that cannot go on.
pub struct Rejected {
    pub error: Error,
    /// Set if the client and its redirect URI are sound, so that it can be told.
    pub authorization: Option<Box<Authorization>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Code {
    pub authorization: Authorization,
    pub subject: String,
    pub epoch: u64,
    expires: Timestamp,
}

impl Record for Code {
    const KIND: &'static str = "code";

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Authorization {
    /// Whether the code goes to a program on the person's own machine.
    pub fn is_local(&self) -> bool {
        Url::parse(&self.redirect_uri).is_ok_and(|url| is_loopback(&url))
    }

    /// The web site that gets the code. `None` if a program on the person's machine does.
    pub fn site(&self) -> Option<String> {
        Url::parse(&self.redirect_uri).ok().filter(|url| url.scheme() == "https")?.host_str().map(String::from)
    }
}

impl People {
    /// Checks a request. Nothing is stored until the person has consented.
    pub async fn authorization(&self, request: AuthorizationRequest, address: &str) -> Result<Authorization, Rejected> {
        let untold = |error| Rejected { error, authorization: None };
        let client = self.client(&request.client_id, address).await.map_err(untold)?;
        let only = (client.redirect_uris.len() == 1).then(|| client.redirect_uris[0].clone());
        let redirect_uri = request.redirect_uri.or(only).filter(|uri| client.may_redirect_to(uri));
        let redirect_uri = redirect_uri.ok_or_else(|| {
            untold(Error::invalid("invalid_request", "the redirect_uri is not one that this application has named"))
        })?;
        if request.state.as_ref().is_some_and(|state| state.len() > MAX_STATE) {
            return Err(untold(Error::invalid("invalid_request", "the state is longer than 4,096 bytes")));
        }
        let scope = request.resource.map_or(Some(None), |resource| self.site.scope_of(&resource));
        let has_pkce = request.code_challenge_method == "S256"
            && URL_SAFE_NO_PAD.decode(&request.code_challenge).is_ok_and(|hash| hash.len() == 32);
        let error = if request.response_type != "code" {
            Some(Error::invalid("unsupported_response_type", "the response_type must be code"))
        } else if !has_pkce {
            Some(Error::invalid(
                "invalid_request",
                "PKCE is required: send a code_challenge, with the code_challenge_method S256",
            ))
        } else {
            scope.is_none().then(|| self.wrong_resource())
        };
        let authorization = Authorization {
            client,
            redirect_uri,
            endpoint: scope.flatten(),
            state: request.state,
            challenge: request.code_challenge,
        };
        match error {
            Some(error) => Err(Rejected { error, authorization: Some(authorization.into()) }),
            None => Ok(authorization),
        }
    }

    /// Makes a code for a person who has consented and signed in. Returns the URL that takes it to the client.
    pub async fn grant(&self, authorization: Authorization, person: &Person) -> Result<String, Error> {
        if self.grants_of(person).is_empty() {
            return Err(self.no_access(&person.subject));
        }
        let code = random("")?;
        let url = self.answer(&authorization, &[("code", code.expose())]);
        let expires = Timestamp::now() + CODE_LIFETIME;
        let record = Code { authorization, subject: person.subject.clone(), epoch: person.epoch, expires };
        self.store.put_among(&digest(code.expose()), &record, MAX_CODES).await?;
        Ok(url)
    }

    /// The URL that tells the client that it gets no code.
    pub fn refusal_url(&self, authorization: &Authorization, error: &Error) -> String {
        let (code, description) = match error {
            Error::Invalid { code, description } => (*code, description.as_str()),
            Error::Refused(_) | Error::Replayed { .. } => ("access_denied", "the sign-in was declined or refused"),
            Error::Store(_) | Error::Provider(_) | Error::TooMany(_) => ("temporarily_unavailable", "try again later"),
        };
        self.answer(authorization, &[("error", code), ("error_description", description)])
    }

    pub(crate) fn wrong_resource(&self) -> Error {
        Error::invalid(
            "invalid_target",
            format!("the resource must be {}, or an endpoint below it", self.site.endpoint()),
        )
    }

    fn answer(&self, authorization: &Authorization, fields: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(fields).extend_pairs(authorization.state.iter().map(|state| ("state", state)));
        query.append_pair("iss", &self.site.issuer());
        let joint = if authorization.redirect_uri.contains('?') { '&' } else { '?' };
        format!("{}{joint}{}", authorization.redirect_uri, query.finish())
    }
}

/// The S256 challenge that a PKCE verifier answers.
pub(crate) fn challenge_of(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(KeyHash::of(verifier).0)
}
