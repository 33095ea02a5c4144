//! The memory budget for request bodies.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use super::{Api, TOKEN, start_broker};
use crate::support::{KIB, connect_socket};

const SMALL_BODY: &str = r#"{"topic":"a","payload":"b"}"#;

/// Sends the headers of a publish. The broker responds with status 100 when it reads the body.
fn start_publish(api: &Api, body_length: usize) -> TcpStream {
    let mut socket = connect_socket(api.address);
    let headers = format!(
        "POST /api/v1/publish HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\
         Expect: 100-continue\r\nContent-Length: {body_length}\r\n\r\n"
    );
    socket.write_all(headers.as_bytes()).unwrap();
    socket
}

/// Reads the headers of a response, and returns its status.
fn read_status(socket: &mut TcpStream) -> u16 {
    let mut headers = Vec::new();
    while !headers.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        headers.extend(byte);
    }
    str::from_utf8(&headers[9..12]).unwrap().parse().unwrap()
}

#[test]
fn an_unfinished_large_publish_delays_other_large_ones_but_no_small_one() {
    let (_broker, api) = start_broker("");
    let mut unfinished = start_publish(&api, 32 * KIB * KIB);
    assert_eq!(read_status(&mut unfinished), 100);

    let body = format!(r#"{{"topic":"a","payload":"{}"}}"#, "x".repeat(100 * KIB));
    let mut queued: Vec<_> = (0..29).map(|_| start_publish(&api, body.len())).collect();
    api.send("POST publish", SMALL_BODY).expect(200);
    for socket in &queued {
        socket.set_nonblocking(true).unwrap();
        let result = socket.peek(&mut [0]).map_err(|error| error.kind());
        assert_eq!(result, Err(ErrorKind::WouldBlock), "the body is being read");
        socket.set_nonblocking(false).unwrap();
    }

    drop(unfinished);
    for socket in &mut queued {
        assert_eq!(read_status(socket), 100);
        socket.write_all(body.as_bytes()).unwrap();
        assert_eq!(read_status(socket), 200);
    }
}
