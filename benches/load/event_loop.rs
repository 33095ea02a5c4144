//! The event loop that drives the traffic workloads, on one thread.
//!
//! A run starts and ends with no message outstanding, so it counts exactly the deliveries that the
//! broker processed during it. A lost final message is reported as a stall.

use std::ops::Range;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Token};

use crate::churn_client::ChurnClient;
use crate::client_pool::ClientPool;
use crate::connection::READ_SIZE;
use crate::error::LoadError;
use crate::message::Template;
use crate::publisher::Publisher;
use crate::stream::{self, RESPONSE_TIMEOUT};
use crate::subscriber::Subscriber;
use crate::workload::Workload;

const EVENTS_PER_POLL: usize = 256;

/// How long to wait for unexpected messages after the last expected one.
const QUIET_PERIOD: Duration = Duration::from_millis(20);

pub struct EventLoop {
    poll: Poll,
    /// A publisher's token is its index. The subscribers' tokens follow, then the churn client's.
    publishers: Vec<Publisher>,
    subscribers: Vec<Subscriber>,
    churn_client: Option<ChurnClient>,
    template: Template,
    buffer: Vec<u8>,
    replies: Vec<u8>,
}

impl EventLoop {
    pub fn new(mut pool: ClientPool, workload: &Workload) -> Result<Self, LoadError> {
        let poll = Poll::new()?;
        let publishers = pool.publishers.iter_mut().map(|p| &mut p.connection);
        let subscribers = pool.subscribers.iter_mut().map(|s| &mut s.connection);
        let churn_client = pool.churn_client.iter_mut().map(|c| &mut c.connection);
        for (token, connection) in publishers
            .chain(subscribers)
            .chain(churn_client)
            .enumerate()
        {
            connection.register(poll.registry(), Token(token))?;
        }
        Ok(Self {
            poll,
            publishers: pool.publishers,
            subscribers: pool.subscribers,
            churn_client: pool.churn_client,
            template: Template::new(workload),
            buffer: vec![0; READ_SIZE],
            replies: Vec::new(),
        })
    }

    /// Publishes for `duration`, waits for what is outstanding, and counts the deliveries.
    pub fn run(&mut self, duration: Duration) -> Result<u64, LoadError> {
        let mut events = Events::with_capacity(EVENTS_PER_POLL);
        let before = count_deliveries(&self.publishers);
        let deadline = Instant::now() + duration;

        self.publishers
            .iter_mut()
            .try_for_each(Publisher::fill_window)?;
        loop {
            let publishing = Instant::now() < deadline;
            if !publishing && self.outstanding() == 0 {
                return Ok(count_deliveries(&self.publishers) - before);
            }
            stream::wait_for_events(&mut self.poll, &mut events, RESPONSE_TIMEOUT)?;
            if events.is_empty() {
                return Err(LoadError::Stalled(self.outstanding()));
            }
            for event in &events {
                let freed = self.handle_event(event)?;
                if publishing {
                    let freed = &mut self.publishers[freed];
                    freed.iter_mut().try_for_each(Publisher::fill_window)?;
                }
            }
            if let Some(churn_client) = &mut self.churn_client {
                churn_client.send_due_steps(count_deliveries(&self.publishers))?;
            }
        }
    }

    /// Checks that every client is still connected, and that no stray message follows.
    pub fn expect_quiet(&mut self) -> Result<(), LoadError> {
        let mut events = Events::with_capacity(EVENTS_PER_POLL);
        loop {
            stream::wait_for_events(&mut self.poll, &mut events, QUIET_PERIOD)?;
            if events.is_empty() {
                return Ok(());
            }
            for event in &events {
                self.handle_event(event)?;
            }
        }
    }

    pub fn take_latencies(&mut self) -> Vec<Duration> {
        let publishers = self.publishers.iter_mut();
        publishers.flat_map(Publisher::take_latencies).collect()
    }

    /// Handles one client's event, and returns the publishers whose windows may have opened.
    fn handle_event(&mut self, event: &Event) -> Result<Range<usize>, LoadError> {
        if event.is_read_closed() {
            return Err(LoadError::Closed);
        }
        let Token(token) = event.token();
        let (buffer, replies) = (&mut self.buffer, &mut self.replies);
        replies.clear();

        let (connection, freed) = if let Some(publisher) = self.publishers.get_mut(token) {
            if event.is_readable() {
                publisher.receive(buffer, replies)?;
            }
            (&mut publisher.connection, token..token + 1)
        } else if let Some(subscriber) = self.subscribers.get_mut(token - self.publishers.len()) {
            if event.is_readable() {
                subscriber.receive(buffer, replies, &mut self.publishers, &self.template)?;
            }
            (&mut subscriber.connection, subscriber.sources.clone())
        } else {
            let churn_client = self
                .churn_client
                .as_mut()
                .expect("the last token is the churner's");
            churn_client.receive(buffer)?;
            (&mut churn_client.connection, 0..0)
        };
        if event.is_writable() {
            connection.flush()?;
        }
        connection.send(replies)?;
        Ok(freed)
    }

    fn outstanding(&mut self) -> u64 {
        let messages = self.publishers.iter_mut().map(Publisher::outstanding);
        messages
            .chain(self.churn_client.iter().map(ChurnClient::outstanding))
            .sum()
    }
}

fn count_deliveries(publishers: &[Publisher]) -> u64 {
    publishers
        .iter()
        .map(|p| p.tracker.count_deliveries())
        .sum()
}
