//! Certificates and keys, and what is wrong with them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};

use crate::bridge::files::{read_secret, read_text};

#[derive(Debug, Default)]
pub struct Tls {
    /// What forbids a connection without TLS, to any server.
    pub required_by: Option<&'static str>,
    /// The handshake comes before the server's greeting.
    pub is_first: bool,
    pub ca_file: Option<PathBuf>,
    /// With its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
}

impl Tls {
    pub fn check(&self) -> anyhow::Result<()> {
        self.ca_file.as_deref().map(authorities).transpose()?;
        self.identity().map(drop)
    }

    /// Apart from the rest, since a gateway should start and wait for a renewal or a right clock.
    pub fn check_dates(&self) -> anyhow::Result<()> {
        let Some((file, _)) = &self.certificate else { return Ok(()) };
        let (chain, algorithms) =
            (certificates(file)?, provider().signature_verification_algorithms);
        let (own, nobody) = (ParsedCertificate::try_from(&chain[0])?, RootCertStore::empty());
        match verify_server_cert_signed_by_trust_anchor(
            &own,
            &nobody,
            &[],
            UnixTime::now(),
            algorithms.all,
        ) {
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
                bail!("the certificate in {} has expired", file.display())
            }
            Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
                bail!("the certificate in {} is not valid yet", file.display())
            }
            _ => Ok(()),
        }
    }

    pub async fn connect(
        &self,
        stream: TcpStream,
        host: &str,
    ) -> anyhow::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        match &self.ca_file {
            Some(file) => roots = authorities(file)?,
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        let builder = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match self.identity()? {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        let name = name(self.server_name.as_deref().unwrap_or(host))?;
        TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|cause| {
            match cause.to_string().contains("CaUsedAsEndEntity") {
                true => anyhow!(
                    "its certificate has CA:TRUE, which only an authority's may have; make it again \
                     with openssl req -x509 -addext basicConstraints=critical,CA:FALSE, and name it in ca_file"
                ),
                false => cause.into(),
            }
        })
    }

    fn identity(&self) -> anyhow::Result<Option<CertifiedKey>> {
        let Some((certificate_file, key_file)) = &self.certificate else { return Ok(None) };
        let (chain, key) = (certificates(certificate_file)?, key(key_file)?);
        let (certificate_file, key_file) = (certificate_file.display(), key_file.display());
        CertifiedKey::from_der(chain, key, &provider()).map(Some).map_err(|cause| match cause {
            Error::InconsistentKeys(_) => anyhow!(
                "the key in {key_file} does not match the first certificate in {certificate_file}"
            ),
            Error::InvalidCertificate(cause) if cause.to_string().contains("UnsupportedCertVersion") => anyhow!(
                "the certificate in {certificate_file} is of X.509 version 1; issue it again with an extension, which makes it version 3"
            ),
            Error::InvalidCertificate(cause) => anyhow!("the certificate in {certificate_file} cannot be used: {cause}"),
            _ => anyhow!("the key in {key_file} is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
        })
    }
}

#[allow(deprecated, reason = "the other provider needs CMake and a long build")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub fn name(text: &str) -> anyhow::Result<ServerName<'static>> {
    ServerName::try_from(text.to_owned()).with_context(|| format!("{text:?} is no host name"))
}

fn pem(file: &Path, text: String) -> anyhow::Result<String> {
    ensure!(text.contains("-----BEGIN "), "{} is not a PEM file", file.display());
    Ok(text)
}

/// There is at least one.
fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text =
        pem(file, read_text(file).with_context(|| format!("cannot read {}", file.display()))?)?;
    let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    match all {
        Ok(all) if !all.is_empty() => Ok(all),
        _ if text.contains("PRIVATE KEY-----") && !text.contains("CERTIFICATE-----") => {
            bail!(
                "{} holds a key where a certificate is expected; are the files swapped?",
                file.display()
            )
        }
        _ => bail!("{} holds no certificate, or a damaged one", file.display()),
    }
}

fn key(file: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let (text, file) = (pem(file, read_secret(file)?)?, file.display());
    ensure!(
        !text.contains("ENCRYPTED PRIVATE KEY-----") && !text.contains(",ENCRYPTED"),
        "the key in {file} is encrypted; openssl pkey -in {file} prints it without its passphrase"
    );
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        match text.contains("CERTIFICATE-----") {
            true => anyhow!(
                "{file} holds a certificate where a key is expected; are the files swapped?"
            ),
            false => anyhow!("{file} holds no private key, or a damaged one"),
        }
    })
}

fn authorities(file: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots
            .add(certificate)
            .with_context(|| format!("{} holds a damaged certificate", file.display()))?;
    }
    Ok(roots)
}
