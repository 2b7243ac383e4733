//! As whom the bridge connects.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use base64ct::{Base64UrlUnpadded, Encoding};
use nkeys::{KeyPair, KeyPairType};
use serde_json::Value;

use crate::bridge::files::read_secret;

/// Secrets stay in files of their own.
#[derive(Debug)]
pub enum Login {
    Credentials(PathBuf),
    Nkey(PathBuf),
    Token(PathBuf),
    Password { user: String, file: PathBuf },
}

impl Login {
    /// Adds its fields to those of a `CONNECT`.
    pub fn add_to(&self, options: &mut Value, nonce: &str) -> anyhow::Result<()> {
        let key = match self {
            Self::Token(file) => {
                return read_secret(file).map(|token| options["auth_token"] = token.into());
            }
            Self::Password { user, file } => {
                options["user"] = user.as_str().into();
                return read_secret(file).map(|password| options["pass"] = password.into());
            }
            Self::Nkey(file) => {
                let key = user_key(&read_secret(file)?, file)?;
                options["nkey"] = key.public_key().into();
                key
            }
            Self::Credentials(file) => {
                let text = read_secret(file)?;
                let jwt = text
                    .split_whitespace()
                    .find(|word| word.starts_with("eyJ") && word.contains('.'));
                let jwt =
                    jwt.with_context(|| format!("{} holds no NATS credentials", file.display()))?;
                options["jwt"] = jwt.into();
                match user_key(&text, file) {
                    Err(_) if may_be_bearer(jwt) && !text.contains("NKEY SEED") => return Ok(()),
                    key => key?,
                }
            }
        };
        options["sig"] = Base64UrlUnpadded::encode_string(&key.sign(nonce.as_bytes())?).into();
        Ok(())
    }
}

/// A bearer JWT needs no signature. An account's signing key can make one so without a claim in it.
fn may_be_bearer(jwt: &str) -> bool {
    let claims = jwt.split('.').nth(1).and_then(|part| Base64UrlUnpadded::decode_vec(part).ok());
    let claims: Value = claims.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    claims["nats"]["bearer_token"] == true || claims["nats"]["issuer_account"].is_string()
}

/// NATS's tools save a seed alone, with its public key, or between lines of dashes.
fn user_key(text: &str, file: &Path) -> anyhow::Result<KeyPair> {
    let keys: Vec<_> =
        text.split_whitespace().filter_map(|word| KeyPair::from_seed(word).ok()).collect();
    let has_others = !keys.is_empty();
    let mut users: Vec<_> =
        keys.into_iter().filter(|key| key.key_pair_type() == KeyPairType::User).collect();
    users.dedup_by_key(|key| key.public_key());
    let why = match users.len() {
        1 => return Ok(users.remove(0)),
        0 if has_others => "the seed of something other than a user",
        0 if text.split_whitespace().any(|word| KeyPair::from_public_key(word).is_ok()) => {
            "only a public key"
        }
        0 => "no seed, or a damaged one",
        _ => "several seeds",
    };
    bail!("{} holds {why}; expected one user's seed, which begins with SU", file.display())
}
