//! A simulated client: its connection, its read and acknowledgement behavior, and reconnection.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::history::{Connection, History, MessageKind, MessageNumber};
use super::host::Host;
use super::mqtt::{Connect, Packet, Property, Version};
use super::rng::{choose, one_in, random_millis};
use super::scenario_config::{ClientConfig, ScenarioConfig, client_id};
use super::session::{Session, build_message};
use super::socket::Socket;
use super::trace::trace_event;

const PING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientBehavior {
    Normal,
    /// Pauses after each read.
    Slow,
    /// Reads nothing.
    NoReads,
    /// Reads, but acknowledges nothing.
    NoAcks,
    /// Withholds only PUBACK, so that QoS 2 overtakes QoS 1.
    NoPubAcks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisconnectMode {
    Disconnect,
    /// The socket closes, possibly in the middle of a packet.
    ClosedByPeer,
    /// The socket stays open, so the next connection takes over the session.
    HalfOpen,
}

pub struct Client {
    index: usize,
    client_config: ClientConfig,
    config: Rc<ScenarioConfig>,
    host: Rc<Host>,
    history: Rc<RefCell<History>>,
    pub behavior: ClientBehavior,
    pub pending_publish_count: usize,
    pub filters: BTreeSet<&'static str>,
    pub needs_clean_start: bool,
    /// The number of its connections that have ended.
    pub disconnect_count: usize,
    pub waker: Waker,
    session: Option<Session>,
    connection: Option<ActiveConnection>,
    half_open_sockets: Vec<Socket>,
    /// The client neither connects nor reads until this timer expires.
    pause: Pin<Box<Sleep>>,
    next_ping: Pin<Box<Sleep>>,
}

/// The state of the current connection.
struct ActiveConnection {
    socket: Socket,
    is_clean_start: bool,
    is_accepted: bool,
    crash_count: usize,
    will: Option<MessageNumber>,
    withheld: Vec<Packet>,
}

impl Client {
    pub fn new(
        index: usize,
        config: Rc<ScenarioConfig>,
        host: Rc<Host>,
        history: Rc<RefCell<History>>,
    ) -> Self {
        Self {
            index,
            client_config: config.clients[index],
            config,
            host,
            history,
            behavior: ClientBehavior::Normal,
            pending_publish_count: 0,
            filters: BTreeSet::new(),
            needs_clean_start: false,
            disconnect_count: 0,
            waker: Waker::noop().clone(),
            session: None,
            connection: None,
            half_open_sockets: Vec::new(),
            pause: Box::pin(sleep(Duration::ZERO)),
            next_ping: Box::pin(sleep(Duration::ZERO)),
        }
    }

    /// Whether the client is connected, has nothing left to publish, and awaits no response.
    pub fn is_idle(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.is_accepted)
            && self.session.as_ref().is_some_and(Session::is_idle)
            && self.pending_publish_count == 0
    }

    /// Suspends connecting and reading for `duration`, and at least 1 ms, so that the broker
    /// receives one connection's CONNECT before the next one's.
    pub fn pause_for(&mut self, duration: Duration) {
        let end = Instant::now() + duration.max(Duration::from_millis(1));
        self.pause.as_mut().reset(end);
        self.waker.wake_by_ref();
    }

    pub fn disconnect(&mut self, mode: DisconnectMode) {
        let Some(mut connection) = self.connection.take() else {
            return;
        };
        trace_event!("c{} disconnects: {mode:?}", self.index);
        self.disconnect_count += 1;
        self.pause_for(random_millis(1..30));
        let history = &mut *self.history.borrow_mut();
        if let Some(session) = self.session.as_ref().filter(|_| connection.is_accepted) {
            let record = &mut history.sessions[session.index];
            record.connections.last_mut().unwrap().is_open = false;
            self.session.take_if(|_| !record.is_persistent);
            if let Some(will) = connection
                .will
                .filter(|_| mode != DisconnectMode::Disconnect)
            {
                history.mark_will_due(will);
            }
        } else if self.config.may_lose_session(self.index) {
            // The missed CONNACK may have reported that the session was lost.
            self.needs_clean_start = true;
        }
        match mode {
            DisconnectMode::Disconnect => {
                connection.socket.send(&Packet::Disconnect);
                connection
                    .socket
                    .flush(&mut Context::from_waker(Waker::noop()));
            }
            DisconnectMode::ClosedByPeer => {}
            DisconnectMode::HalfOpen => self.half_open_sockets.push(connection.socket),
        }
    }

    /// Performs one step, and schedules a wakeup if there is more work.
    pub fn poll(&mut self, cx: &mut Context<'_>) {
        self.waker.clone_from(cx.waker());
        if self.pause.as_mut().poll(cx).is_ready() {
            match self.connection {
                None => self.open_connection(),
                Some(_) if self.behavior == ClientBehavior::NoReads => {}
                Some(_) => self.receive_packets(cx),
            }
        }
        self.send_packets(cx);
    }

    fn open_connection(&mut self) {
        let client_config = self.client_config;
        let Some(pipe) = self.host.connect(client_config.socket_bytes) else {
            return self.pause_for(random_millis(10..300));
        };
        let history = &mut *self.history.borrow_mut();
        let is_clean_start = self.needs_clean_start || !client_config.is_persistent();
        let connect = Connect::clean(&client_id(self.index));
        let mut connect = match is_clean_start {
            true => connect.with(Property::SessionExpiry(client_config.session_expiry)),
            false => connect.session_expiry(client_config.session_expiry),
        };
        let topic = format!("will/{}", self.index);
        let qos = choose(&[0, 1, 2]);
        let will =
            one_in(2).then(|| history.record_publish(self.index, topic, MessageKind::Will, qos));
        if let Some(will) = will {
            connect = connect.will(&build_message(will, history));
        }
        let connect = (connect.version(client_config.version))
            .keep_alive(client_config.keep_alive)
            .with(Property::ReceiveMaximum(client_config.receive_maximum));
        let mut socket = Socket::new(self.index, pipe, client_config.version);
        socket.send(&Packet::Connect(connect));
        self.session.take_if(|_| is_clean_start);
        self.connection = Some(ActiveConnection {
            socket,
            is_clean_start,
            is_accepted: false,
            crash_count: history.crash_count,
            will,
            withheld: Vec::new(),
        });
        self.waker.wake_by_ref();
    }

    fn receive_packets(&mut self, cx: &mut Context<'_>) {
        // Bytes that the broker wrote before a crash may never have been transmitted.
        let crash_count = self.history.borrow().crash_count;
        let connection = (self.connection.as_mut())
            .filter(|connection| connection.crash_count == crash_count || one_in(3));
        let Some(packets) = connection.and_then(|connection| connection.socket.receive(cx)) else {
            return self.disconnect(DisconnectMode::ClosedByPeer);
        };
        if self.behavior == ClientBehavior::Slow && !packets.is_empty() {
            self.pause_for(random_millis(1..100));
        }
        for packet in packets {
            match (packet, &mut self.session, &mut self.connection) {
                (Packet::ConnAck { code: 1.., .. }, ..) => {
                    self.disconnect(DisconnectMode::ClosedByPeer);
                    return self.pause_for(random_millis(50..500));
                }
                (
                    Packet::ConnAck {
                        session_present, ..
                    },
                    ..,
                ) => self.handle_connack(session_present),
                (packet, Some(session), Some(connection)) if connection.is_accepted => {
                    let response = session.handle(packet, &mut self.history.borrow_mut());
                    connection.withheld.extend(response);
                }
                (packet, ..) => panic!("order: c{} got {packet:?} before CONNACK", self.index),
            }
        }
    }

    fn handle_connack(&mut self, session_present: bool) {
        let (index, client_config) = (self.index, self.client_config);
        let history = &mut *self.history.borrow_mut();
        let connection = self.connection.as_mut().unwrap();
        if !session_present
            && client_config.version != Version::V3_1
            && self.session.take().is_some()
        {
            let may_lose_session = self.config.may_lose_session(index);
            assert!(
                may_lose_session,
                "acknowledged means safe: the session of c{index} is gone"
            );
        }
        let is_persistent = client_config.is_persistent()
            && (client_config.version == Version::V5 || !connection.is_clean_start);
        let create = || Session::create(index, client_config.qos, is_persistent, history);
        let session = self.session.get_or_insert_with(create);
        let accepted = history.tick();
        history.sessions[session.index]
            .connections
            .push(Connection {
                accepted,
                crash_count: connection.crash_count,
                is_open: true,
                deliveries: Vec::new(),
            });
        for packet in session.resume(history) {
            connection.socket.send(&packet);
        }
        connection.is_accepted = true;
        self.needs_clean_start &= !connection.is_clean_start;
        self.half_open_sockets.clear();
    }

    fn send_packets(&mut self, cx: &mut Context<'_>) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        let socket = &mut connection.socket;
        if let Some(session) = self.session.as_mut().filter(|_| connection.is_accepted) {
            let history = &mut *self.history.borrow_mut();
            for response in mem::take(&mut connection.withheld) {
                match (self.behavior, &response) {
                    (ClientBehavior::NoAcks, _)
                    | (ClientBehavior::NoPubAcks, Packet::PubAck(_)) => {
                        connection.withheld.push(response);
                    }
                    _ => socket.send(&response),
                }
            }
            if let Some(request) = session.build_request(&self.filters, history) {
                socket.send(&request);
            }
            while self.pending_publish_count > 0
                && session.inflight_count() < self.config.max_inflight.into()
            {
                self.pending_publish_count -= 1;
                socket.send(&session.build_publish(history));
            }
            let is_due =
                self.client_config.keep_alive > 0 && self.next_ping.as_mut().poll(cx).is_ready();
            if is_due || session.needs_ping() {
                socket.send(&session.build_ping());
                (self.next_ping.as_mut()).reset(Instant::now() + PING_INTERVAL);
                cx.waker().wake_by_ref();
            }
        }
        socket.flush(cx);
    }
}
