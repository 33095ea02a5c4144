//! Descriptions of TLS handshake errors, with the corrective action for the operator.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error, InvalidMessage};

/// Describes the TLS error in `error`, for a client or server handshake. Returns `None` for a
/// network error.
pub fn describe_error(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let cause = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => "the peer does not speak TLS",
        Error::NoCertificatesPresented => "the peer sent no certificate",
        Error::InvalidCertificate(Certificate::Revoked) => "the peer's certificate is revoked",
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the peer's certificate is not signed by a trusted CA"
        }
        Error::InvalidCertificate(Certificate::UnknownRevocationStatus) => {
            "`crl` lacks the list of a CA in the peer's certificate chain"
        }
        // rustls has no variant for this, and passes on its parser's error.
        Error::InvalidCertificate(Certificate::Other(other))
            if other.to_string() == "UnsupportedCertVersion" =>
        {
            "the peer's certificate is X.509 v1; reissue it as v3, by giving `openssl x509 -req` \
             an -extfile that holds basicConstraints=CA:FALSE, and for a server its name, as \
             subjectAltName=DNS:HOST"
        }
        Error::InvalidCertificate(Certificate::Other(other))
            if other.to_string() == "CaUsedAsEndEntity" =>
        {
            "the peer's certificate is that of a CA; reissue it with basicConstraints=CA:FALSE"
        }
        Error::AlertReceived(
            Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateUnknown,
        ) => "the peer refused our certificate; check the CA and the host name that it expects",
        Error::PeerIncompatible(detail) => {
            return Some(format!(
                "the peer must support TLS 1.2 or 1.3, with ECDHE and AES-GCM or ChaCha20 ({detail:?})"
            ));
        }
        other => return Some(other.to_string()),
    };
    Some(cause.into())
}
