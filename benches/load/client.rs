//! A blocking client, for setup and for the lockstep workloads.

use std::ops::Range;

use crate::connection::Connection;
use crate::connector::Endpoint;
use crate::decode::Packet;
use crate::error::LoadError;
use crate::packet::{self, CONNACK, DISCONNECT, Qos, SUBACK, Session, Version};
use crate::workload::Workload;

/// More concurrent connects would overflow Mosquitto's listen backlog of 100, and the run would
/// measure the kernel's retransmissions.
pub const MAX_CONCURRENT_CONNECTS: usize = 64;

/// Enough that subscribing times the broker's index and not its system calls.
const FILTERS_PER_PACKET: usize = 100;

/// Fits a TLS handshake flight, or a window of acknowledgements, in one read.
const REPLY_SIZE: usize = 4096;

pub struct Client {
    pub connection: Connection,
    version: Version,
}

impl Client {
    pub fn connect(
        broker: Endpoint,
        version: Version,
        client_id: &str,
        session: Session,
    ) -> Result<Self, LoadError> {
        let mut client = Self::start_connect(broker, version, client_id, session)?;
        client.await_connack()?;
        Ok(client)
    }

    /// Connects a client for each of `numbers`, with all of their CONNECTs in flight at once.
    pub fn connect_all(
        broker: Endpoint,
        workload: &Workload,
        numbers: Range<usize>,
        session: Session,
    ) -> Result<Vec<Self>, LoadError> {
        let dial = |number| {
            let version = workload.versions.get_subscriber_version(number);
            Self::start_connect(broker, version, &device_id(number), session)
        };
        let mut clients = numbers.map(dial).collect::<Result<Vec<_>, _>>()?;
        for client in &mut clients {
            client.await_connack()?;
        }
        Ok(clients)
    }

    /// Sends each client's DISCONNECT, and waits until the broker has closed its connection.
    pub fn disconnect_all(mut clients: Vec<Self>) -> Result<(), LoadError> {
        for client in &mut clients {
            client.connection.send(&DISCONNECT)?;
        }
        for mut client in clients {
            match client.read_until("DISCONNECT", &mut [0; REPLY_SIZE], |_| Ok(false)) {
                Err(LoadError::Closed) => {}
                result => result?,
            }
        }
        Ok(())
    }

    pub fn start_connect(
        broker: Endpoint,
        version: Version,
        client_id: &str,
        session: Session,
    ) -> Result<Self, LoadError> {
        Ok(Self {
            connection: broker.open_connection(version, client_id, session)?,
            version,
        })
    }

    /// Returns whether the broker had a session for the client.
    pub fn await_connack(&mut self) -> Result<bool, LoadError> {
        let mut present = false;
        self.await_replies("CONNECT", CONNACK, 1, |reply| {
            present = reply.parse_session_present()?;
            Ok(())
        })?;
        Ok(present)
    }

    /// Subscribes in one write, and waits until every filter is granted at `qos`.
    pub fn subscribe(&mut self, filters: &[String], qos: Qos) -> Result<(), LoadError> {
        self.send_subscribe(filters, qos)?;
        self.await_subacks(filters.len(), qos)
    }

    pub fn send_subscribe(&mut self, filters: &[String], qos: Qos) -> Result<(), LoadError> {
        let packets: Vec<_> = (1..)
            .zip(filters.chunks(FILTERS_PER_PACKET))
            .map(|(id, batch)| packet::encode_subscribe(self.version, id, batch, qos))
            .collect();
        self.connection.send(&packets.concat())
    }

    pub fn await_subacks(&mut self, filters: usize, qos: Qos) -> Result<(), LoadError> {
        let (version, packets) = (self.version, filters.div_ceil(FILTERS_PER_PACKET));
        let mut granted = 0;
        self.await_replies("SUBSCRIBE", SUBACK, packets, |reply| {
            granted += reply.check_suback(version, qos)?;
            Ok(())
        })?;
        if granted != filters {
            return Err(LoadError::Malformed);
        }
        Ok(())
    }

    /// Waits for `count` packets that start with `header`. Any other fails the run.
    pub fn await_replies(
        &mut self,
        request: &'static str,
        header: u8,
        mut count: usize,
        mut check: impl FnMut(Packet) -> Result<(), LoadError>,
    ) -> Result<(), LoadError> {
        self.read_until(request, &mut [0; REPLY_SIZE], |reply| {
            if reply.header != header || count == 0 {
                return Err(LoadError::Unexpected(reply.header));
            }
            check(reply)?;
            count -= 1;
            Ok(count == 0)
        })
    }

    /// Calls `is_last` for each packet until it returns true, and for the rest of that read.
    pub fn read_until(
        &mut self,
        request: &'static str,
        buffer: &mut [u8],
        mut is_last: impl FnMut(Packet) -> Result<bool, LoadError>,
    ) -> Result<(), LoadError> {
        let mut done = false;
        while !done {
            let filled = self.connection.read(buffer, |packet| {
                done |= is_last(packet)?;
                Ok(())
            })?;
            if filled == 0 {
                return Err(LoadError::ResponseTimeout(request));
            }
        }
        Ok(())
    }
}

pub fn device_id(number: usize) -> String {
    format!("device{number}")
}

/// Splits `numbers` into ranges of at most `window` elements.
pub fn split_range(numbers: Range<usize>, window: usize) -> impl Iterator<Item = Range<usize>> {
    let end = numbers.end;
    (numbers.step_by(window)).map(move |first| first..end.min(first + window))
}
