//! Checks one token against a set of keys.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use config::Trust;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use policy::{Claims, Denial, Reason, claim, claim_texts, is_unverified};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

const MAX_TOKEN: usize = 32 << 10;
const MAX_SUBJECT: usize = 512;
/// Of the issuer's keys, how many are tried on a token that names none.
const MAX_TRIED: usize = 8;

#[derive(Clone)]
pub(super) struct Key {
    jwk: Jwk,
    decoding: DecodingKey,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.jwk == other.jwk
    }
}

impl Key {
    fn signs_with(&self, algorithm: Algorithm) -> bool {
        let stated = self.jwk.common.key_algorithm.and_then(|stated| stated.to_string().parse::<Algorithm>().ok());
        self.decoding.family().algorithms().contains(&algorithm) && stated.is_none_or(|stated| stated == algorithm)
    }
}

/// The public signing keys of a JWK set. A key of another kind is skipped, and spoils no other.
pub(super) fn keys(set: &Value) -> Result<Vec<Key>, String> {
    let key = |value: &Value| {
        let jwk = Jwk::deserialize(value).ok()?;
        let decoding = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)).then_some(Key { jwk, decoding })
    };
    Ok(set["keys"].as_array().ok_or("its answer is not a JWK set")?.iter().filter_map(key).collect())
}

/// Where a token is good.
pub(super) enum Endpoints {
    All,
    /// Its audience is `/mcp/<upstream>`, for each of these.
    Only(Vec<String>),
}

impl Endpoints {
    fn of(audience: Option<&Value>, trust: &Trust) -> Self {
        let mut only = Vec::new();
        for audience in claim_texts(audience) {
            match trust
                .audiences
                .iter()
                .filter_map(|ours| audience.trim_end_matches('/').strip_prefix(ours.as_str()))
                .min_by_key(|rest| rest.len())
            {
                Some("") => return Self::All,
                rest => only.extend(rest.and_then(|rest| rest.strip_prefix('/')).map(String::from)),
            }
        }
        Self::Only(only)
    }

    pub fn include(&self, endpoint: Option<&str>) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| Some(name.as_str()) == endpoint),
        }
    }
}

/// Why a token is refused. None quotes the token.
pub(super) enum Flaw {
    UnknownKey,
    Unverified(&'static str),
    /// The signature holds, so the subject is known.
    Unfit(Denial),
}

impl From<Flaw> for Denial {
    fn from(flaw: Flaw) -> Self {
        let detail = match flaw {
            Flaw::UnknownKey => "its signing key is not one of the issuer's",
            Flaw::Unverified(detail) => detail,
            Flaw::Unfit(denial) => return denial,
        };
        Self { detail: Some(detail.into()), ..Reason::InvalidToken.into() }
    }
}

pub(super) fn verify(
    token: &[u8],
    keys: &[Key],
    trust: &Arc<Trust>,
    endpoint: Option<&str>,
    now: Timestamp,
) -> Result<(Claims, Endpoints), Flaw> {
    let payload = signed_payload(token, keys)?;
    if !payload["iss"].as_str().is_some_and(|iss| config::is_same_issuer(iss, &trust.issuer)) {
        return Err(Flaw::Unverified("it is from another issuer"));
    }
    let subject = claim(&payload, &trust.subject_claim).and_then(Value::as_str);
    let subject = subject.filter(|subject| (1..=MAX_SUBJECT).contains(&subject.len()));
    let time =
        |name| Timestamp::from_duration(SignedDuration::try_from_secs_f64(payload.get(name)?.as_f64()?).ok()?).ok();
    let expires = time("exp").and_then(|exp| exp.checked_add(trust.leeway).ok());
    let scopes = claim_texts(trust.scope_claims.iter().find_map(|name| claim(&payload, name)));
    let claims = Claims {
        trust: trust.clone(),
        subject: subject.ok_or(Flaw::Unverified("it names no subject of up to 512 bytes"))?.into(),
        expires: expires.ok_or(Flaw::Unverified("it has no expiry"))?,
        scopes: scopes.flat_map(str::split_whitespace).map(String::from).collect(),
        groups: claim_texts(claim(&payload, &trust.group_claim)).map(String::from).collect(),
        issued: None,
    };
    let endpoints = Endpoints::of(claim(&payload, &trust.audience_claim), trust);
    let has_begun = time("nbf").and_then(|nbf| nbf.checked_sub(trust.leeway).ok()).is_some_and(|nbf| nbf <= now);
    let flaws = [
        (!endpoints.include(endpoint), "it is meant for another audience"),
        (now >= claims.expires, "it has expired"),
        (payload.get("nbf").is_some() && !has_begun, "it is not valid yet"),
        (payload.get("cnf").is_some(), "it is bound to a key, and only bearer tokens are accepted"),
        (is_unverified(trust, payload.get("email_verified")), "the issuer has not verified its email address"),
    ];
    match flaws.into_iter().find(|(applies, _)| *applies) {
        Some((_, detail)) => Err(Flaw::Unfit(claims.refuse(Reason::InvalidToken, detail))),
        None => Ok((claims, endpoints)),
    }
}

/// What we read of a token's header. jsonwebtoken's own type fails on any other member that is not text, as Clerk has.
#[derive(Deserialize)]
struct Header {
    alg: Algorithm,
    kid: Option<String>,
    crit: Option<Value>,
}

fn decoded<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

fn signed_payload(token: &[u8], keys: &[Key]) -> Result<Value, Flaw> {
    if token.len() > MAX_TOKEN {
        return Err(Flaw::Unverified("it is larger than 32 KiB"));
    }
    let split = || {
        let (signed, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
        let (header, payload) = signed.split_once('.')?;
        let header: Header = decoded(header)?;
        let is_known = header.crit.is_none() && !AlgorithmFamily::Hmac.algorithms().contains(&header.alg);
        is_known.then_some((header, payload, signed, signature))
    };
    let (header, payload, signed, signature) =
        split().ok_or(Flaw::Unverified("it is not a JWT signed with RSA, P-256, P-384 or Ed25519"))?;
    super::signatures::install();
    const MALFORMED: Flaw = Flaw::Unverified("it is malformed");
    let named = keys.iter().filter(|key| header.kid.is_none() || key.jwk.common.key_id == header.kid);
    for key in named.filter(|key| key.signs_with(header.alg)).take(MAX_TRIED) {
        match jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key.decoding, header.alg) {
            Ok(true) => return decoded(payload).ok_or(MALFORMED),
            // Without a `kid`, a new key looks no different from a forgery.
            Ok(false) if header.kid.is_none() => {}
            Ok(false) => return Err(Flaw::Unverified("its signature is wrong")),
            Err(_) => return Err(MALFORMED),
        }
    }
    Err(Flaw::UnknownKey)
}
