//! One end of a JSON-RPC connection, scripted by a test.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::eventually;

#[derive(Clone)]
pub struct Peer {
    output: Arc<Mutex<Option<Box<dyn Write + Send>>>>,
    /// Lines that the test has not taken yet.
    inbox: Arc<Mutex<Vec<String>>>,
    /// While a test holds this, nothing is read.
    pub reading: Arc<Mutex<()>>,
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_default()
}

impl Peer {
    pub fn new(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self::answering(input, output, |_| None)
    }

    /// Requests for which `answer` has a `result` or `error` object never reach the test.
    pub fn answering(
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
        answer: impl Fn(&Value) -> Option<String> + Send + 'static,
    ) -> Self {
        let peer = Self {
            output: Arc::new(Mutex::new(Some(Box::new(output)))),
            inbox: Arc::default(),
            reading: Arc::default(),
        };
        let reader = peer.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(input).lines().map_while(Result::ok) {
                drop(reader.reading.lock());
                let message = parse(&line);
                match answer(&message) {
                    Some(member) => reader.send_line(format!(
                        r#"{{"jsonrpc":"2.0","id":{},{member}}}"#,
                        message["id"]
                    )),
                    None => reader.inbox.lock().push(line),
                }
            }
        });
        peer
    }

    pub fn send_line(&self, line: impl AsRef<[u8]>) {
        if let Some(output) = self.output.lock().as_mut() {
            output.write_all(&[line.as_ref(), b"\n"].concat()).ok();
        }
    }

    pub fn hang_up(&self) {
        self.output.lock().take();
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request and returns its id.
    pub fn start(&self, method: &str, params: Value) -> Value {
        static LAST_ID: AtomicU64 = AtomicU64::new(1000);
        let id = json!(LAST_ID.fetch_add(1, Ordering::Relaxed));
        self.send_line(
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        id
    }

    pub fn request(&self, method: &str, params: Value) -> Value {
        self.response(&self.start(method, params))
    }

    pub fn result(&self, method: &str, params: Value) -> Value {
        let mut response = self.request(method, params);
        assert!(response.get("result").is_some(), "{response}");
        response["result"].take()
    }

    pub fn answer(&self, request: &Value, result: Value) {
        self.send_line(
            json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string(),
        );
    }

    pub fn refuse(&self, request: &Value, error: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}).to_string());
    }

    pub fn take_line(&self, what: &str, matches: impl Fn(&str) -> bool) -> String {
        eventually(what, || {
            let mut inbox = self.inbox.lock();
            inbox.iter().position(|line| matches(line)).map(|index| inbox.remove(index))
        })
    }

    /// The oldest message that has not been taken.
    pub fn next(&self) -> Value {
        parse(&self.take_line("a message", |_| true))
    }

    pub fn response(&self, id: &Value) -> Value {
        let is_response =
            |message: Value| message.get("id") == Some(id) && message.get("method").is_none();
        parse(&self.take_line(&format!("the response to {id}"), |line| is_response(parse(line))))
    }

    pub fn expect(&self, method: &str) -> Value {
        parse(&self.take_line(method, |line| parse(line)["method"] == method))
    }

    pub fn untaken(&self) -> Vec<String> {
        self.inbox.lock().clone()
    }
}
