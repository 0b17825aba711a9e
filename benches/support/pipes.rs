//! A host over stdio that does not parse what it is sent.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Running;

pub struct Host {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    pub process: Running,
    last_id: u64,
    pub reply: Vec<u8>,
}

pub fn greeting() -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}})
}

impl Host {
    /// Leaves the tool list in `reply`.
    pub fn start(mut command: Command) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        let mut host = Self {
            input,
            output: BufReader::with_capacity(1 << 20, output),
            process: Running(process),
            last_id: 0,
            reply: Vec::new(),
        };
        host.request("initialize", &greeting())?;
        host.input
            .write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        host.request("tools/list", &json!({}))?;
        Ok(host)
    }

    pub fn request(&mut self, method: &str, params: &Value) -> Result<Duration> {
        self.last_id += 1;
        let line = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        );
        let started = Instant::now();
        self.input.write_all(line.as_bytes())?;
        loop {
            self.reply.clear();
            ensure!(self.output.read_until(b'\n', &mut self.reply)? > 0, "it hung up");
            let (elapsed, opening) = (
                started.elapsed(),
                String::from_utf8_lossy(&self.reply[..self.reply.len().min(200)]),
            );
            if !opening.contains("\"method\"") {
                ensure!(
                    opening.contains("\"result\"") && !opening.contains("\"isError\":true"),
                    "{opening}"
                );
                return Ok(elapsed);
            }
        }
    }

    pub fn call(&mut self, name: &str, arguments: Value) -> Result<Duration> {
        self.request("tools/call", &json!({"name": name, "arguments": arguments}))
    }

    pub fn finish(self) -> Result<()> {
        let Self { input, mut process, .. } = self;
        drop(input);
        process.0.wait().map(drop).context("it did not end")
    }
}
