//! The context of one step of the protocol.
//!
//! All changes of a step reach the store in one commit. If the step declares a
//! [`CommitDependency`], its output is sent only after that commit.

use std::time::Instant;

use super::auth_state::AuthState;
use super::commit_barrier::CommitDependency;
use crate::broker::Broker;
use crate::config::Limits;
use crate::mqtt::codec::{
    Ack, ClientPacket, EncoderConfig, Output, PacketId, Reason, ServerPacket,
};
use crate::session::Session;

pub struct Step<'a> {
    pub broker: &'a Broker,
    pub session: &'a mut Session,
    pub auth_state: &'a mut AuthState,
    pub limits: &'a Limits,
    pub encoder: EncoderConfig,
    pub out: &'a mut Output,
    pub now: Instant,
    pub dependency: Option<CommitDependency>,
}

impl Step<'_> {
    /// Makes the output of this step wait for its commit.
    pub fn require_commit(&mut self, dependency: CommitDependency) {
        self.dependency = self.dependency.max(Some(dependency));
    }

    /// Like [`require_commit`](Self::require_commit), if the session is in the store.
    pub fn require_commit_if_durable(&mut self, dependency: CommitDependency) {
        if self.session.storage().is_some() {
            self.require_commit(dependency);
        }
    }

    #[inline]
    pub fn write_ack(&mut self, ack: Ack, id: PacketId, reason: Reason) {
        self.out
            .write_server_packet(self.encoder, ServerPacket::Ack(ack, id, reason));
    }

    pub fn write_request(&mut self, packet: ClientPacket<'_>) {
        self.out.write_client_packet(self.encoder, packet);
    }

    /// The client id, as it may appear in a log line.
    pub fn client_for_log(&self) -> &str {
        self.session.handle().client_id().for_log()
    }

    pub fn user_for_log(&self) -> Option<&str> {
        self.auth_state.login.identity.for_log()
    }

    /// Marks the messages in flight for retransmission, and resends each PUBREL [MQTT-4.4.0-1].
    pub fn resume_inflight(&mut self) {
        for id in self.session.inflight_mut().rewind() {
            self.out.write_server_packet(
                self.encoder,
                ServerPacket::Ack(Ack::PubRel, id, Reason::Success),
            );
        }
    }
}
