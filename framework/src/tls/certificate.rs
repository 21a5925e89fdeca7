//! What a certificate says of its owner and its term.

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Tag, Tagged};

/// Read leniently: whether to trust it is for rustls to say.
pub(super) struct Certificate(CertificateInner<Raw>);

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Certificate> {
        CertificateInner::from_der(der).ok().map(Certificate)
    }

    pub fn term(&self) -> RangeInclusive<SystemTime> {
        let validity = &self.0.tbs_certificate.validity;
        let [start, end] =
            [validity.not_before, validity.not_after].map(|time| time.to_unix_duration());
        UNIX_EPOCH + start..=UNIX_EPOCH + end
    }

    pub fn subject(&self) -> String {
        self.0.tbs_certificate.subject.to_string()
    }

    /// Of several it is the last, which is the most specific.
    pub fn common_name(&self) -> Option<String> {
        let mut parts = self.0.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
        let name = &parts.rfind(|part| part.oid == COMMON_NAME)?.value;
        let text = str::from_utf8(name.value()).ok().filter(|_| name.tag() != Tag::BmpString);
        text.map(String::from)
    }
}
