//! A certificate authority, and the PEM files that it issues.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber,
    date_time_ymd,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct IssuedCertificate {
    pub cert: String,
    pub key: String,
    serial: SerialNumber,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = build_params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An intermediate CA, with its certificate as one that `self` can revoke.
    pub fn issue_intermediate(&self, name: &str) -> (Self, IssuedCertificate) {
        let mut params = build_params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let serial = SerialNumber::from(u64::from(rand::random::<u32>()));
        params.serial_number = Some(serial.clone());
        let key = KeyPair::generate().unwrap();
        let intermediate = Self(CertifiedIssuer::signed_by(params, key, &self.0).unwrap());
        let (cert, key) = (intermediate.cert(), intermediate.key());
        (intermediate, IssuedCertificate { cert, key, serial })
    }

    pub fn cert(&self) -> String {
        self.0.pem()
    }

    /// A new self-signed certificate for the same key, with another serial number and expiry.
    pub fn renew_cert(&self, name: &str) -> String {
        let mut params = build_params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.serial_number = Some(2.into());
        params.not_after = date_time_ymd(4100, 1, 1);
        params.self_signed(self.0.key()).unwrap().pem()
    }

    pub fn key(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A certificate for `localhost` with this common name, or with none if that is empty.
    pub fn issue(&self, name: &str) -> IssuedCertificate {
        self.issue_until(name, 4000)
    }

    pub fn issue_until(&self, name: &str, year: i32) -> IssuedCertificate {
        self.issue_with(name, |params| params.not_after = date_time_ymd(year, 1, 1))
    }

    pub fn issue_with(
        &self,
        name: &str,
        customize: impl FnOnce(&mut CertificateParams),
    ) -> IssuedCertificate {
        self.issue_for_key(name, KeyPair::generate().unwrap(), customize)
    }

    pub fn issue_for_key(
        &self,
        name: &str,
        key: KeyPair,
        customize: impl FnOnce(&mut CertificateParams),
    ) -> IssuedCertificate {
        let serial = SerialNumber::from(u64::from(rand::random::<u32>()));
        let mut params = build_params(name);
        params.serial_number = Some(serial.clone());
        customize(&mut params);
        IssuedCertificate {
            cert: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
            serial,
        }
    }

    pub fn build_crl(&self, revoked: &[&IssuedCertificate]) -> String {
        self.sign_crl(revoked, |_| {})
    }

    /// A CRL with number 1 and `thisUpdate` in 2020, unless `customize` changes them.
    pub fn sign_crl(
        &self,
        revoked: &[&IssuedCertificate],
        customize: impl FnOnce(&mut CertificateRevocationListParams),
    ) -> String {
        let entry = |issued: &&IssuedCertificate| RevokedCertParams {
            serial_number: issued.serial.clone(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let mut list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        customize(&mut list);
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }
}

fn build_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "tests");
    if !name.is_empty() {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params
}
