//! Detection of a poison message: one on which the remote closes every connection.
//!
//! A close identifies no packet. So on each connection the oldest unacknowledged message is sent
//! alone, and if the remote closes before it acknowledges that, no other message is the cause.
//! A full disk or a network failure looks the same, so the message is dropped only if the
//! remote's reason code blames it, if it has text on which MQTT allows a receiver to close, or if
//! the operator has set `max_attempts`.

use std::time::Instant;

use super::remote_state::RemoteSessionState;
use crate::mqtt::codec::{PacketId, QoS, Reason, ReasonWithString};
use crate::session::{Session, report_unforwardable};

/// The attempts for a message with text on which the remote may close, as Mosquitto does. A
/// single close could be a coincidence.
const DISCOURAGED_TEXT_ATTEMPTS: usize = 3;

pub struct PoisonProbe {
    /// The message that is sent alone, until it is acknowledged.
    packet_id: Option<PacketId>,
    max_attempts: Option<usize>,
}

impl PoisonProbe {
    pub fn new(session: &Session, max_attempts: Option<usize>) -> Self {
        Self {
            packet_id: session.inflight().oldest(),
            max_attempts,
        }
    }

    /// Returns the identifier of the probe message, or `None` once that is no longer in flight.
    pub fn poll_packet_id(
        &mut self,
        session: &Session,
        remote: &mut RemoteSessionState,
    ) -> Option<PacketId> {
        if (self
            .packet_id
            .take_if(|id| Some(*id) != session.inflight().oldest()))
        .is_some()
        {
            remote.failed_attempt_count = 0;
        }
        self.packet_id
    }

    /// Counts a close by the remote, and drops the probe message if it is shown to be the cause.
    pub fn handle_remote_close(
        &mut self,
        remote_reason: Option<&ReasonWithString>,
        session: &mut Session,
        remote: &mut RemoteSessionState,
        now: Instant,
    ) {
        let sent_id = self
            .poll_packet_id(session, remote)
            .filter(|_| session.inflight().has_sent());
        let Some((id, message)) =
            sent_id.and_then(|id| Some((id, session.inflight().message(id)?)))
        else {
            return;
        };
        remote.failed_attempt_count += 1;
        let attempt_count = remote.failed_attempt_count;
        let cause = match remote_reason {
            Some(reason) if reason.is_message_error() => format!("the remote disconnected: {reason}"),
            _ if self.max_attempts.is_some_and(|max| attempt_count >= max) => {
                "the remote has closed the connection on it `max_attempts` times".into()
            }
            _ if remote_reason.is_none_or(|reason| reason.is(Reason::MalformedPacket))
                && attempt_count >= DISCOURAGED_TEXT_ATTEMPTS
                && message.first().has_discouraged_text() =>
            {
                "the remote closes on a control character or noncharacter in its topic or properties".into()
            }
            _ => return,
        };
        report_unforwardable(session.handle(), &message, &cause, now);
        (remote.failed_attempt_count, remote.skips_backoff) = (0, true);
        if message.qos() == QoS::ExactlyOnce {
            // The remote may have stored the identifier, and then keeps it until a PUBREL.
            session.inflight_mut().handle_pubrec(id);
        } else {
            session.inflight_mut().handle_puback(id);
        }
    }
}
