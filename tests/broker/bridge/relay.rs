//! A TCP relay between two brokers that a test can close, make drop traffic, and retarget.
//!
//! Its address stays the same while the target broker restarts on other ports.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use crate::support::KIB;

pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// If `None`, each connection is closed immediately.
    target: Option<SocketAddr>,
    /// Each socket of the open connections, and whether the bytes read from it are dropped.
    outward: Vec<(TcpStream, Arc<AtomicBool>)>,
    inward: Vec<(TcpStream, Arc<AtomicBool>)>,
}

#[derive(Debug, Clone, Copy)]
pub enum Direction {
    /// From the site to the remote.
    Out,
    In,
}

impl Relay {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<State>>::default(),
        );
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            while let (Ok((near, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                let mut state = state.lock();
                if let Some(Ok(far)) = state.target.map(TcpStream::connect) {
                    state.outward.push(forward_bytes(&near, &far));
                    state.inward.push(forward_bytes(&far, &near));
                }
            }
        });
        Self { address, state }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_target(&self, target: SocketAddr) {
        self.state.lock().target = Some(target);
    }

    /// Closes the open connections, and refuses new ones.
    pub fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        for (socket, _) in state.outward.iter().chain(&state.inward) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Drops all traffic in `direction` on the open connections, including EOF.
    pub fn drop_traffic(&self, direction: Direction) {
        let state = self.state.lock();
        let sockets = match direction {
            Direction::Out => &state.outward,
            Direction::In => &state.inward,
        };
        sockets
            .iter()
            .for_each(|(_, lost)| lost.store(true, SeqCst));
    }
}

fn forward_bytes(from: &TcpStream, to: &TcpStream) -> (TcpStream, Arc<AtomicBool>) {
    let (mut reader, mut writer) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let is_silent = Arc::<AtomicBool>::default();
    let handle = (from.try_clone().unwrap(), is_silent.clone());
    thread::spawn(move || {
        let _ = writer.set_nodelay(true);
        let mut buffer = [0; 16 * KIB];
        while let Ok(read @ 1..) = reader.read(&mut buffer) {
            if !is_silent.load(SeqCst) {
                let _ = writer.write_all(&buffer[..read]); // The other pump sees a failure.
            }
        }
        if !is_silent.load(SeqCst) {
            let _ = writer.shutdown(Shutdown::Write);
        }
    });
    handle
}
