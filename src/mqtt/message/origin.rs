//! The client that published a message.

use std::sync::Arc;

use crate::memory::{Budget, Charge};
use crate::mqtt::codec::ClientId;

/// The limit on a client id plus its user name. A flow's capacity does not count the names, so a
/// small message must not keep much more memory allocated than it uses itself.
const MAX_NAME_BYTES: usize = 512;

/// All chunks from one connection share this value, so it has no cost per message. It is not
/// stored, so a retained message or one that is read from disk has none.
pub struct MessageOrigin {
    pub client_id: ClientId,
    /// The authenticated user name.
    pub username: Option<Box<str>>,
    /// Queued messages keep the names allocated after their connection has closed.
    _charge: Charge,
}

impl MessageOrigin {
    /// Returns `None` if the names exceed [`MAX_NAME_BYTES`].
    pub fn new(client_id: &ClientId, username: Option<&str>, memory: &Budget) -> Option<Arc<Self>> {
        let name_bytes = client_id.as_str().len() + username.map_or(0, str::len);
        (name_bytes <= MAX_NAME_BYTES).then(|| {
            Arc::new(Self {
                client_id: client_id.clone(),
                username: username.map(Into::into),
                _charge: memory.charge(size_of::<Self>() + name_bytes),
            })
        })
    }
}

impl std::fmt::Debug for MessageOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.client_id.fmt(f)
    }
}
