//! An HTTP client that is independent of the server's library. It uses HTTP/1.0, so a body ends
//! when the connection closes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::support::{connect_socket, parse_json};

pub struct Api {
    pub address: SocketAddr,
    token: String,
}

pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    body: BufReader<TcpStream>,
}

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Api {
    /// An empty `token` is not sent.
    pub fn new(address: SocketAddr, token: &str) -> Self {
        let token = token.into();
        Self { address, token }
    }

    /// `request` is a method and a path, which unless it begins with `/` is below `/api/v1/`.
    #[track_caller]
    pub fn send(&self, request: &str, body: &str) -> Response {
        let (method, path) = request.split_once(' ').unwrap();
        let base = if path.starts_with('/') {
            ""
        } else {
            "/api/v1/"
        };
        let mut text = format!("{method} {base}{path} HTTP/1.0\r\n");
        if !self.token.is_empty() {
            text += &format!("Authorization: Bearer {}\r\n", self.token);
        }
        text += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
        self.send_raw(&text)
    }

    #[track_caller]
    pub fn send_raw(&self, text: &str) -> Response {
        let mut body = BufReader::new(connect_socket(self.address));
        body.get_mut().write_all(text.as_bytes()).unwrap();
        let mut head = body.by_ref().lines().map(Result::unwrap);
        let status = head.next().expect("the response is empty")[9..12]
            .parse()
            .unwrap();
        let headers = head.map_while(|line| {
            let (name, value) = line.split_once(": ")?;
            Some((name.into(), value.into()))
        });
        Response {
            status,
            headers: headers.collect(),
            body,
        }
    }

    /// Returns the JSON body of a request that must succeed.
    #[track_caller]
    pub fn request_json(&self, request: &str) -> Value {
        parse_json(&self.send(request, "").expect(200))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request_json(&format!("GET {path}"))
    }

    #[track_caller]
    pub fn get_client(&self, id: &str) -> Value {
        self.get(&format!("client?id={}", percent_encode(id)))
    }

    #[track_caller]
    pub fn get_items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    /// The value of each series.
    pub fn get_metrics(&self) -> BTreeMap<String, f64> {
        let text = self.send("GET /metrics", "").expect(200);
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            (series.into(), value.parse().unwrap())
        };
        samples.map(sample).collect()
    }

    /// Starts a watch, and waits until it has subscribed.
    #[track_caller]
    pub fn watch(&self, query: &str) -> Response {
        let mut watch = self.send(&format!("GET watch?{query}"), "");
        assert!(watch.read_line()["watching"].is_string());
        watch
    }
}

impl Response {
    /// Asserts that the response has `status`, and returns the rest of the body.
    #[track_caller]
    pub fn expect(self, status: u16) -> String {
        let body = io::read_to_string(self.body).unwrap();
        assert_eq!(self.status, status, "{body}");
        body
    }

    #[track_caller]
    pub fn expect_error(self, status: u16, text: &str) {
        let body = parse_json(&self.expect(status));
        assert!(body["error"].as_str().unwrap().contains(text), "{body}");
    }

    /// Returns the next non-empty line of a streamed body.
    #[track_caller]
    pub fn read_line(&mut self) -> Value {
        let mut lines = self.body.by_ref().lines().map(Result::unwrap);
        parse_json(
            &lines
                .find(|line| !line.is_empty())
                .expect("the stream has ended"),
        )
    }
}
