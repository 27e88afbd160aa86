//! Short-lived stand-ins for a key or a session: a token for the catalog of tables, and a pass to the files of one table.
//!
//! Neither is stored. Each names its key and is signed with that key's secret, and each use identifies the key again.
//! `identify` knows neither, so they open nothing else.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use subtle::ConstantTimeEq as _;

use super::Gate;
use super::identity::{Caller, OwnCaller, Presented};
use super::records::Session;
use crate::model::{Code, Error, Result, Time};

pub const PASS_LIFETIME: Duration = Duration::from_hours(1);
const PASS: &str = "LGTABLE.";
const TOKEN: &str = "LGTOKEN.";
const SECRET_BYTES: usize = 20;

#[derive(Clone)]
pub struct Pass {
    owner: String,
    /// Set if the owner is a session.
    token: Option<String>,
    /// Empty in a token.
    pub dataset: String,
    pub expires: Time,
}

/// A pass as an S3 client takes it.
pub struct Vended {
    pub access_key: String,
    pub secret_key: String,
    pub expires: Time,
}

impl Pass {
    /// What an access key claims, if it is a pass's. Only a signature with its secret proves that.
    pub fn of(access_key: &str) -> Option<Self> {
        Self::parse(access_key.strip_prefix(PASS)?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (owner, token, dataset, second) = serde_json::from_slice(&BASE64.decode(text).ok()?).ok()?;
        Some(Self { owner, token, dataset, expires: Time::from_second(second).ok()? })
    }

    /// What it stands in for.
    pub fn presented(&self) -> Presented<'_> {
        Presented { access_key: &self.owner, token: self.token.as_deref() }
    }
}

fn is_among(given: &str, secrets: &[String]) -> bool {
    secrets.iter().any(|secret| secret.as_bytes().ct_eq(given.as_bytes()).into())
}

fn bad_token() -> Error {
    Code::InvalidAccessKeyId.because("the token is not valid, or has expired; sign in again with a key pair")
}

impl Gate {
    /// The secrets that go with the text of a pass or a token, the present one first.
    pub async fn pass_secrets(&self, text: &str, pass: &Pass) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for secret in self.secrets(&pass.owner).await? {
            all.extend(self.derive_all("pass", &format!("{text} {secret}")).map(|it| hex::encode(&it[..SECRET_BYTES])));
        }
        Ok(all)
    }

    async fn vend(&self, kind: &str, caller: &OwnCaller, dataset: &str) -> Result<Vended> {
        let expires = self.store.now() + PASS_LIFETIME;
        // Like credentials from STS, a pass outlasts the provider's token that it was given for.
        let renewed = caller.session.as_deref().map(|session| Session { expires, ..session.clone() });
        let token = renewed.map(|session| self.token_of(&caller.access_key, &session));
        let claims = serde_json::json!([caller.access_key, token, dataset, expires.as_second()]);
        let claims = BASE64.encode(claims.to_string());
        let (access_key, pass) = (format!("{kind}{claims}"), Pass::parse(&claims).ok_or_else(bad_token)?);
        let secret_key = self.pass_secrets(&access_key, &pass).await?.into_iter().next().ok_or_else(bad_token)?;
        Ok(Vended { access_key, secret_key, expires: pass.expires })
    }

    pub async fn issue_pass(&self, caller: &OwnCaller, dataset: &str) -> Result<Vended> {
        self.vend(PASS, caller, dataset).await
    }

    pub async fn issue_token(&self, caller: &OwnCaller) -> Result<String> {
        let Vended { access_key, secret_key, .. } = self.vend(TOKEN, caller, "").await?;
        Ok(format!("{access_key}.{secret_key}"))
    }

    /// Fails unless this is the key's secret. Whether the key is in force is for `identify`.
    pub async fn check_secret(&self, access_key: &str, secret_key: &str) -> Result<()> {
        match is_among(secret_key, &self.secrets(access_key).await?) {
            true => Ok(()),
            false => Err(Code::SignatureDoesNotMatch.because("the secret key is wrong; send ACCESS_KEY:SECRET_KEY")),
        }
    }

    /// The key that a token stands for. None if the token is not of the gateway's making, and so may be a provider's.
    pub async fn key_of_token(&self, token: &str) -> Result<Option<String>> {
        if !token.starts_with(TOKEN) {
            return Ok(None);
        }
        let (text, secret) = token.rsplit_once('.').ok_or_else(bad_token)?;
        let pass = text.strip_prefix(TOKEN).and_then(Pass::parse).ok_or_else(bad_token)?;
        let secrets = match self.pass_secrets(text, &pass).await {
            Err(error) if error.code.status() < 500 => Vec::new(),
            secrets => secrets?,
        };
        if is_among(secret, &secrets) && self.store.now() < pass.expires {
            Ok(Some(pass.owner))
        } else {
            Err(bad_token())
        }
    }

    /// The caller behind a pass whose signature has been checked.
    pub async fn bearer_of(&self, pass: &Pass) -> Result<Caller> {
        if pass.expires <= self.store.now() {
            let when = pass.expires;
            return Err(Code::AccessDenied.because(format!("the table's credentials expired at {when}; load it again")));
        }
        self.identify_with(pass.presented()).await
    }
}
