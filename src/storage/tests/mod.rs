//! The store through its handle, on a real file or a simulated disk.

mod backup;
mod behaviour;
mod clock_steps;
mod failures;
mod fixture;
mod inflight;
mod model;
mod opening;
mod reads;
mod round_trip;
mod status;
mod workload;

use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tempfile::TempDir;

use super::data_directory::DataDirectory;
use super::engine::Engine;
use super::recovery::Budgets;
use super::simulated::SimulatedDisk;
use super::*;
use crate::auth::{AuthMethod, Identity, SessionKind};
use crate::config;
use crate::memory::{Block, Budget};
use crate::mqtt::codec::{Layout, PacketId, QoS, SessionExpiry};
use crate::mqtt::message::{MessageChunk, testing};

const TIMEOUT: Duration = Duration::from_secs(30);

/// An open store with its recovered state.
struct OpenedStore {
    store: Store,
    recovered: RecoveredState,
    retained: Vec<MessageChunk>,
    _directory: Option<TempDir>,
}

impl Deref for OpenedStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

fn create_unlimited_budget() -> Budget {
    Budget::new(usize::MAX)
}

/// A config with no periodic flush and no dependence on the machine's free disk space.
fn build_config(path: &Path) -> config::Storage {
    config::Storage {
        path: path.into(),
        min_free_disk: 1,
        flush_interval: Duration::from_hours(1),
        ..config::Storage::default()
    }
}

fn open(config: &config::Storage) -> Result<OpenedStore, Error> {
    let mut retained = Vec::new();
    let (store, recovered) = Store::open(
        config,
        &create_unlimited_budget(),
        &create_unlimited_budget(),
        |chunk| retained.push(chunk),
    )?;
    Ok(OpenedStore {
        store,
        recovered,
        retained,
        _directory: None,
    })
}

fn open_on_disk(disk: &SimulatedDisk) -> OpenedStore {
    start_store(Engine::open(disk.clone()).unwrap())
}

fn start_store(engine: Engine) -> OpenedStore {
    let directory = tempfile::tempdir().unwrap();
    let budget = &create_unlimited_budget();
    let mut retained = Vec::new();
    let (store, recovered) = Store::start(
        engine,
        DataDirectory::lock(directory.path()).unwrap(),
        &build_config(directory.path()),
        Budgets {
            inflight: budget,
            state: budget,
        },
        |chunk| retained.push(chunk),
    )
    .unwrap();
    OpenedStore {
        store,
        recovered,
        retained,
        _directory: Some(directory),
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Syncs, and waits to be woken.
fn sync(store: &Store) {
    let (commit_seq, start) = (store.request_commit(), Instant::now());
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    while !store.poll_committed(commit_seq, &waker) {
        thread::park_timeout(TIMEOUT);
        assert!(
            start.elapsed() < TIMEOUT,
            "the waker was not woken within {TIMEOUT:?}"
        );
    }
}

/// Polls `condition`, for state that has no notification.
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < TIMEOUT,
            "the condition was not met within {TIMEOUT:?}"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

fn read_page(store: &Store, key: Key, seqs: Range<u64>, max_bytes: usize) -> Page {
    let (sender, receiver) = mpsc::channel();
    store.read_page(
        key,
        seqs,
        max_bytes,
        Box::new(move |page| sender.send(page).unwrap()),
    );
    receiver.recv_timeout(TIMEOUT).unwrap()
}

fn load_inflight(store: &Store, key: Key) -> InflightState {
    let (sender, receiver) = mpsc::channel();
    store.load_inflight(key, Box::new(move |state| sender.send(state).unwrap()));
    receiver.recv_timeout(TIMEOUT).unwrap()
}

/// The messages of `seqs` one by one, read in pages of `max_bytes`.
fn read_all(store: &Store, key: Key, mut seqs: Range<u64>, max_bytes: usize) -> Vec<MessageChunk> {
    let mut messages = Vec::new();
    while !seqs.is_empty() {
        let page = read_page(store, key, seqs.clone(), max_bytes);
        assert!(page.end > seqs.start && page.end <= seqs.end);
        let bytes: usize = page.chunks.iter().map(MessageChunk::byte_count).sum();
        assert!(bytes <= max_bytes || page.chunks.iter().map(MessageChunk::message_count).eq([1]));
        seqs.start = page.end;
        messages.extend(page.chunks.into_iter().flatten());
    }
    messages
}

fn build_session(client: &str) -> SessionRecord {
    SessionRecord::new(client.into(), SessionKind::Client)
}

fn create_session(store: &Store, client: &str) -> Key {
    let key = store.allocate_key();
    store.submit_change(Change::Session(key, build_session(client)));
    key
}

/// Builds a chunk of `count` identical QoS 1 messages.
fn build_chunk(topic: &str, payload: &[u8], count: usize) -> MessageChunk {
    let layout = testing::layout(QoS::AtLeastOnce, false);
    let mut frames = BytesMut::new();
    (0..count).for_each(|_| testing::encode(topic, payload, layout, &mut frames));
    wrap_frames(frames, count, layout)
}

fn wrap_frames(frames: BytesMut, count: usize, layout: Layout) -> MessageChunk {
    let block = Block::new(frames, &create_unlimited_budget());
    MessageChunk::new(block, count, layout, Instant::now())
}

fn build_append(key: Key, seq: u64, chunk: &MessageChunk) -> Change {
    let mut chunk = chunk.clone();
    chunk.set_seq(seq);
    Change::Append(key, chunk)
}

fn build_delta(key: Key, changes: impl IntoIterator<Item = InflightChange>) -> Change {
    Change::Inflight(key, changes.into_iter().collect())
}

fn build_sent(serial: u64) -> InflightChange {
    InflightChange::Sent(InflightMessage {
        serial,
        id: Some(PacketId::FIRST),
        message: build_chunk("t", &serial.to_be_bytes(), 1),
        group: None,
    })
}

fn build_retained(topic: &str, payload: &[u8]) -> Change {
    Change::Retained(
        topic.as_bytes().into(),
        Some(build_chunk(topic, payload, 1)),
    )
}

fn get_store_path(directory: &TempDir) -> std::path::PathBuf {
    directory.path().join("store.redb")
}

fn find_subslice(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

fn export_to_string(path: &Path) -> String {
    let mut text = Vec::new();
    offline::export(path, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}
