//! A stdio server played by the test. Its process only copies its pipes to the test's socket.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Peer, eventually};

pub struct Server {
    port: u16,
    pub offer: Arc<Mutex<Offer>>,
    started: Arc<Mutex<Vec<Peer>>>,
}

/// What it answers by itself. All else is left to the test.
#[derive(Clone)]
pub struct Offer {
    pub is_modern: bool,
    pub instructions: Option<&'static str>,
    pub tools: Vec<Value>,
    pub resources: Vec<Value>,
    /// Every call is answered with its tool's name.
    pub names_what_it_ran: bool,
    /// Methods that are left to the test all the same.
    pub manual: Vec<&'static str>,
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "description": format!("Does {name}."), "inputSchema": {"type": "object"}})
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

impl Offer {
    pub fn legacy(tools: &[&str]) -> Self {
        Self {
            is_modern: false,
            instructions: None,
            tools: tools.iter().copied().map(tool).collect(),
            resources: Vec::new(),
            names_what_it_ran: false,
            manual: Vec::new(),
        }
    }

    pub fn modern(tools: &[&str]) -> Self {
        Self { is_modern: true, ..Self::legacy(tools) }
    }

    pub fn manual(self, manual: &[&'static str]) -> Self {
        Self { manual: manual.to_vec(), ..self }
    }

    /// The `result` or `error` member for a request. A tool named `echo` returns its `text`.
    pub fn answer(&self, request: &Value) -> Option<String> {
        let (method, params) = (
            request["method"].as_str().filter(|method| !self.manual.contains(method))?,
            &request["params"],
        );
        let capabilities = json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}, "tasks": {}});
        let mut result = match (method, self.is_modern) {
            ("initialize", false) => {
                json!({"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": {"name": "mock", "version": "1"}})
            }
            ("server/discover", true) => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            }
            ("initialize" | "server/discover", _) => {
                return Some(r#""error":{"code":-32601,"message":"Method not found"}"#.to_owned());
            }
            ("tools/list", _) => json!({"tools": self.tools}),
            ("resources/list", _) => json!({"resources": self.resources}),
            ("resources/templates/list", _) => json!({"resourceTemplates": []}),
            ("logging/setLevel" | "ping", _) => json!({}),
            ("tools/call", _) if self.names_what_it_ran => text_result(params["name"].as_str()?),
            ("tools/call", _) if params["name"] == "echo" => {
                text_result(params["arguments"]["text"].as_str().unwrap_or_default())
            }
            _ => return None,
        };
        if let (Some(instructions), Some(_)) = (self.instructions, result.get("capabilities")) {
            result["instructions"] = json!(instructions);
        }
        if self.is_modern {
            (result["resultType"], result["ttlMs"], result["cacheScope"]) =
                (json!("complete"), json!(60_000), json!("public"));
        }
        Some(format!(r#""result":{result}"#))
    }
}

/// Closing it ends the server's process.
struct Output(TcpStream);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

impl Server {
    pub fn new(offer: Offer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            offer: Arc::new(Mutex::new(offer)),
            started: Arc::default(),
        };
        let (offer, started) = (server.offer.clone(), server.started.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                stream.set_nodelay(true).unwrap();
                let (offer, mut started) = (offer.clone(), started.lock());
                started.push(Peer::answering(
                    stream.try_clone().unwrap(),
                    Output(stream),
                    move |request| offer.lock().answer(request),
                ));
            }
        });
        server
    }

    pub fn legacy(tools: &[&str]) -> Self {
        Self::new(Offer::legacy(tools))
    }

    /// The argument of `bash -c`.
    pub fn script(&self) -> String {
        format!(
            "exec 3<>/dev/tcp/127.0.0.1/{}; {{ cat; kill $$; }} <&0 >&3 2>&- & exec cat <&3",
            self.port
        )
    }

    /// Its table in `ctxtax.toml`. More keys can follow.
    pub fn entry(&self, name: &str) -> String {
        format!("[servers.{name:?}]\ncommand = 'bash'\nargs = ['-c', '''{}''']\n", self.script())
    }

    /// The process that was started as number `index`, from 0.
    pub fn process(&self, index: usize) -> Peer {
        eventually("the server to start", || self.started.lock().get(index).cloned())
    }

    pub fn peer(&self) -> Peer {
        self.process(0)
    }

    pub fn starts(&self) -> usize {
        self.started.lock().len()
    }
}
