//! The parameters that a CONNECT packet requests, and those that apply after authentication.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::CloseReason;
use super::auth_state::AuthState;
use crate::auth::ownership::TakeoverDecision;
use crate::auth::{Credentials, Identity, Login, Origin, SessionKind};
use crate::broker::Broker;
use crate::config::{Policy, Strategy};
use crate::flow::SessionHandle;
use crate::mqtt::codec::{
    self, ClientId, ConnAck, Connect, EncoderConfig, Output, PacketFormat, ServerPacket,
    SessionExpiry,
};
use crate::mqtt::topic;
use crate::session::{SessionFull, Will};
use crate::settings::Settings;

/// The user property with which CONNECT requests a strategy. CONNACK reports the effective
/// strategy only in reply to it, because some clients reject a CONNACK with a user property.
const STRATEGY_PROPERTY: &str = "weirmq-backpressure";

/// A CONNECT packet that does not borrow from the read buffer.
pub struct ConnectRequest {
    client: ClientId,
    is_client_id_assigned: bool,
    pub(super) packet_size: usize,
    pub(super) encoder_config: EncoderConfig,
    pub(super) is_bridge: bool,
    clean_start: bool,
    username: Option<Arc<str>>,
    password: Box<[u8]>,
    pub(super) requested_strategy: Option<Strategy>,
    expiry: SessionExpiry,
    keep_alive: u16,
    pub(super) receive_maximum: u16,
    will: Option<codec::Will>,
}

/// An authenticated CONNECT packet that has no session yet.
pub struct AuthenticatedConnect {
    pub(super) request: ConnectRequest,
    /// The settings under which the client was authenticated.
    pub(super) settings: Arc<Settings>,
    pub(super) auth_state: AuthState,
    pub(super) policy: Policy,
    pub(super) will: Option<Box<Will>>,
    /// The user's hash from when the session was suspended, if the password matches that hash.
    pub verified_previous_hash: Option<Box<str>>,
}

impl ConnectRequest {
    pub fn new(connect: Connect<'_>) -> Result<Self, CloseReason> {
        if connect.has_authentication_method() {
            return Err(CloseReason::AuthenticationMethod); // [MQTT-4.12.0-1]
        }
        let client = match connect.client_id {
            "" if connect.may_be_assigned_id() => ClientId::generate(),
            "" => return Err(CloseReason::NoClientId),
            id => ClientId::from(id),
        };
        let strategy = connect.get_user_property(STRATEGY_PROPERTY).map(str::parse);
        Ok(Self {
            client,
            is_client_id_assigned: connect.client_id.is_empty(),
            packet_size: connect.size,
            encoder_config: connect.encoder_config,
            is_bridge: connect.is_bridge,
            clean_start: connect.clean_start,
            username: connect.username.map(Arc::from),
            password: connect.password.unwrap_or_default().into(),
            requested_strategy: strategy.transpose().or(Err(CloseReason::UnknownStrategy))?,
            expiry: connect.session_expiry,
            keep_alive: connect.keep_alive,
            receive_maximum: connect.receive_maximum,
            will: connect.will,
        })
    }

    pub fn client(&self) -> &ClientId {
        &self.client
    }

    /// The unverified user name, truncated for the log.
    pub fn username(&self) -> Option<&str> {
        self.username.as_deref().map(topic::truncate_for_log)
    }

    /// Moves the user name and the password out of the request.
    pub fn take_credentials(&mut self, origin: Origin) -> Credentials {
        Credentials {
            client_id: self.client.clone(),
            username: self.username.take(),
            password: mem::take(&mut self.password),
            origin,
        }
    }

    /// Applies the policy and the quota of a client whose `login` is valid under `settings`.
    pub fn accept_login(
        mut self,
        login: Login,
        settings: Arc<Settings>,
        broker: &Broker,
        now: Instant,
    ) -> Result<AuthenticatedConnect, CloseReason> {
        let (client, identity) = (&self.client, &login.identity);
        let will = (self.will.take())
            .map(|will| Will::new(will, client, identity, &broker.state_memory, now));
        let connect = AuthenticatedConnect {
            will: will.transpose().map_err(SessionFull::Quota)?,
            verified_previous_hash: None,
            policy: settings.get_policy(
                client,
                SessionKind::Client,
                identity,
                self.requested_strategy,
            ),
            auth_state: AuthState::new(Arc::new(login), client, &settings, now),
            request: self,
            settings,
        };
        if let Some(limit) = connect.auth_state.get_exceeded_limit() {
            return Err(CloseReason::Quota(limit));
        }
        // CONNACK must fit the client's Maximum Packet Size before a session is taken over.
        let connack = connect.build_connack(false);
        Output::default().write_required_response(
            connect.request.encoder_config,
            ServerPacket::Accepted(&connack),
        )?;
        Ok(connect)
    }
}

impl AuthenticatedConnect {
    pub fn client(&self) -> &ClientId {
        &self.request.client
    }

    pub fn identity(&self) -> &Identity {
        &self.auth_state.login.identity
    }

    pub fn requests_resume(&self) -> bool {
        !self.request.clean_start
    }

    /// Decides whether this client may take over `session`.
    pub(super) fn decide_takeover(&self, session: &SessionHandle) -> TakeoverDecision {
        match session.kind() {
            SessionKind::Client => self
                .settings
                .decide_takeover(&session.identity(), self.identity()),
            _ => TakeoverDecision::Reject,
        }
    }

    pub(super) fn expiry(&self) -> SessionExpiry {
        self.request.expiry.clamp_to(self.policy.max_offline)
    }

    pub(super) fn keep_alive(&self) -> u16 {
        self.server_keep_alive().unwrap_or(self.request.keep_alive)
    }

    /// The Server Keep Alive property, which only MQTT 5 has.
    fn server_keep_alive(&self) -> Option<u16> {
        let ConnectRequest {
            encoder_config,
            keep_alive,
            ..
        } = &self.request;
        let is_v5 = encoder_config.version.packet_format() == PacketFormat::V5;
        (self.settings.limits.max_keep_alive)
            .filter(|&max| is_v5 && !(1..=max).contains(keep_alive))
    }

    pub(super) fn build_connack(&self, session_present: bool) -> ConnAck<'_> {
        let (request, limits) = (&self.request, &self.settings.limits);
        ConnAck {
            session_present,
            assigned_client_id: request
                .is_client_id_assigned
                .then(|| request.client.as_str()),
            session_expiry: Some(self.expiry()).filter(|&expiry| expiry != request.expiry),
            server_keep_alive: self.server_keep_alive(),
            receive_maximum: limits.max_inflight,
            max_packet_size: limits.max_packet_size as u32,
            topic_alias_maximum: limits.max_topic_aliases,
            user_property: request
                .requested_strategy
                .map(|_| (STRATEGY_PROPERTY, self.policy.strategy.name())),
        }
    }
}
