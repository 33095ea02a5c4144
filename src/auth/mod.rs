//! Authentication, session ownership, permissions and quotas.

mod acl;
mod authenticator;
mod chain;
mod characters;
mod identity;
mod login;
pub mod ownership;
mod password_table;
pub mod passwords;
mod principal;
mod quota;

pub use acl::{Acl, Denial, FilterAccess, Permissions};
pub use authenticator::{Authenticator, Credentials, Decision, User};
pub use chain::{AuthenticatorChain, CustomAuthenticator};
pub use identity::{
    AuthMethod, ChainError, ClientCertificate, Identity, Origin, Peer, SessionKind,
};
pub use login::{Login, Rejection};
pub use password_table::{LoginStatus, OwnerStatus, PasswordTable};
pub use principal::{Principal, SYS_PREFIX, WriteAccess};
pub use quota::{QuotaPermit, Quotas};
