//! Checks a server's certificate as libpq does.
//!
//! rustls keeps to the rules of the public web. Databases often have certificates that break those: one that is its
//! own authority, one of version 1, or one whose name is only its subject's. Such a certificate is accepted here, but
//! only under `tls.ca_file`, and never under the system's authorities.

use std::error::Error as _;
use std::sync::Arc;

use leasehold_core::backend::Tls;
use leasehold_core::backend::kit::tls::{self, rustls};
use leasehold_core::{Error, ErrorKind, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

use crate::options::Verify;

type Checked<T = ()> = std::result::Result<T, rustls::Error>;

pub(super) fn client_config(files: &Tls, verify: Verify) -> Result<ClientConfig> {
    let mut verifier = Verifier {
        verify,
        roots: RootCertStore::empty(),
        listed: Vec::new(),
        algorithms: tls::provider().signature_verification_algorithms,
    };
    if verify != Verify::Nothing {
        verifier.roots = tls::roots(files)?;
    }
    if files.ca.is_some() {
        verifier.listed = tls::authorities(files)?;
    }
    tls::client_config_with(files, Arc::new(verifier))
}

/// The refusal of either side's certificate, if that is why a login failed.
pub(super) fn refusal(error: &tokio_postgres::Error) -> Option<Error> {
    let refusal = tls::refusal(error)?;
    if refusal.kind() != ErrorKind::Misconfigured {
        return Some(refusal);
    }
    let advice = "sslmode=verify-ca checks no name, and sslmode=no-verify encrypts without any check";
    Some(Error::misconfigured(format_args!("{refusal}; {advice}")))
}

/// Whether the two sides have no version of TLS or no cipher in common, so that a handshake will never succeed.
pub(super) fn is_incompatible(error: &tokio_postgres::Error) -> bool {
    let cause =
        error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    matches!(
        cause,
        Some(
            rustls::Error::PeerIncompatible(_)
                | rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(
                    AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion
                )
        )
    )
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    /// The certificates of `tls.ca_file`.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_issuer(&self, der: &CertificateDer<'_>, chain: &[CertificateDer<'_>], now: UnixTime) -> Checked {
        let unreadable = match ParsedCertificate::try_from(der) {
            Ok(parsed) => {
                return verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    self.algorithms.all,
                );
            }
            Err(unreadable) => unreadable,
        };
        let certificate = parse(der)?;
        if certificate.tbs_certificate.version != Version::V1 {
            return Err(unreadable);
        }
        check_dates(&certificate, now)?;
        let signed = certificate.tbs_certificate.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let has_issued = |issuer: &CertificateDer<'_>| {
            let signature = certificate.signature.raw_bytes();
            parse(issuer).is_ok_and(|issuer| may_issue_any_name(&issuer))
                && check_signature(issuer, self.algorithms.all, &signed, signature).is_ok()
        };
        if self.listed.iter().any(has_issued) { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    fn check_name(&self, der: &CertificateDer<'_>, name: &ServerName<'_>) -> Checked {
        // Where an authority is limited to some names, only rustls's own check keeps it to them.
        let is_limited = |der| parse(der).is_ok_and(|listed| has_extension::<NameConstraints>(&listed));
        match parse(der) {
            Ok(certificate)
                if !has_extension::<SubjectAltName>(&certificate)
                    && !self.listed.is_empty()
                    && !self.listed.iter().any(is_limited) =>
            {
                check_common_name(&certificate, &name.to_str())
            }
            _ => verify_server_name(&ParsedCertificate::try_from(der)?, name),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let is_listed = self.listed.iter().any(|listed| listed == certificate);
        if is_listed {
            check_dates(&parse(certificate)?, now)?;
        } else {
            self.check_issuer(certificate, chain, now)?;
        }
        if self.verify == Verify::Name || self.verify == Verify::Identity && !is_listed {
            self.check_name(certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let of_scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = of_scheme.map(|(_, algorithms)| *algorithms).unwrap_or_default();
        check_signature(certificate, algorithms, message, signed.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &CertificateDer<'_>) -> Checked<Certificate> {
    Ok(Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?)
}

fn has_extension<T: AssociatedOid>(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == T::OID)
}

/// Version 1 cannot say that a certificate is an authority's, so one that has signed itself counts as one.
fn may_issue_any_name(issuer: &Certificate) -> bool {
    let fields = &issuer.tbs_certificate;
    let is_authority = match fields.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => fields.version == Version::V1 && fields.subject == fields.issuer,
    };
    is_authority && !has_extension::<NameConstraints>(issuer)
}

fn public_key(der: &CertificateDer<'_>) -> Checked<SubjectPublicKeyInfoDer<'static>> {
    if let Ok(parsed) = ParsedCertificate::try_from(der) {
        return Ok(parsed.subject_public_key_info());
    }
    let key = parse(der)?.tbs_certificate.subject_public_key_info.to_der();
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn check_signature(
    signer: &CertificateDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> Checked {
    let key = public_key(signer)?;
    let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let is_valid =
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok());
    if is_valid { Ok(()) } else { Err(CertificateError::BadSignature.into()) }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Checked {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// A `*` stands for the first label of the host's name.
fn check_common_name(certificate: &Certificate, host: &str) -> Checked {
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name =
        attributes.find(|attribute| attribute.oid == COMMON_NAME).map(|name| name.value.value());
    let is_named =
        |name: &str| common_name.is_some_and(|common| common.eq_ignore_ascii_case(name.as_bytes()));
    if is_named(host) || host.split_once('.').is_some_and(|(_, domain)| is_named(&format!("*.{domain}"))) {
        Ok(())
    } else {
        Err(CertificateError::NotValidForName.into())
    }
}
