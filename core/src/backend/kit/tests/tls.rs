use std::io;
use std::process::Command;

use rustls::crypto::CryptoProvider;
use rustls::{AlertDescription, CertificateError};

use crate::backend::kit::tls::{client_config, refusal};
use crate::backend::{Identity, Tls};
use crate::error::ErrorKind;

/// A private key and its certificate, in one text.
fn key_and_certificate() -> String {
    let arguments =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -out -";
    let output = Command::new("openssl").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn trusting(ca: String) -> Tls {
    Tls { ca: Some(ca), ..Tls::default() }
}

#[test]
fn files_load_as_an_editor_saves_them_and_no_provider_is_installed() {
    let pem = format!("\u{feff}{}", key_and_certificate().replace('\n', "\r\n"));
    let identity = Identity::new(pem.clone(), pem.clone().into());
    client_config(&Tls { identity: Some(identity), ..trusting(pem) }).unwrap();
    assert!(CryptoProvider::get_default().is_none());
}

#[test]
fn a_bad_block_is_refused_beside_a_good_one() {
    let good = key_and_certificate();
    let block = |body| format!("{good}-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    for pem in
        [block("not base64!"), block("AAAA"), format!("{good}-----BEGIN CERTIFICATE-----\n"), String::new()]
    {
        let error = client_config(&trusting(pem)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misconfigured);
        assert!(error.to_string().contains("tls.ca_file"), "{error}");
    }
}

#[test]
fn only_a_refused_certificate_ends_the_retries() {
    let kind =
        |error| refusal(&io::Error::other(io::Error::other::<rustls::Error>(error))).map(|it| it.kind());
    assert_eq!(kind(rustls::Error::AlertReceived(AlertDescription::UnknownCA)), Some(ErrorKind::Denied));
    assert_eq!(kind(CertificateError::UnknownIssuer.into()), Some(ErrorKind::Misconfigured));
    assert_eq!(kind(rustls::Error::AlertReceived(AlertDescription::InternalError)), None);
    assert!(refusal(&io::Error::from(io::ErrorKind::ConnectionReset)).is_none());
}
