//! A host over HTTP, as light as can be, since it shares the cores with what it measures.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Running;
use super::pipes::greeting;

pub struct Host {
    stream: BufReader<TcpStream>,
    /// Header lines for every request.
    pub headers: String,
    is_stateless: bool,
    last_id: u64,
}

/// `command` is given a free port.
pub fn listen(command: impl FnOnce(&str) -> Command) -> Result<(Running, u16)> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let process = Running(command(&port.to_string()).stdout(std::process::Stdio::null()).spawn()?);
    let is_up = |_| {
        std::net::TcpStream::connect(("127.0.0.1", port))
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(50)))
            .is_ok()
    };
    ensure!((0..400).any(is_up), "it does not listen");
    Ok((process, port))
}

impl Host {
    pub async fn connect(port: u16, is_stateless: bool, headers: &str) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let headers = format!(
            "{headers}host: 127.0.0.1:{port}\r\ncontent-type: application/json\r\naccept: application/json, text/event-stream\r\n"
        );
        let mut host = Self { stream: BufReader::new(stream), headers, is_stateless, last_id: 0 };
        if !is_stateless {
            host.send(
                "",
                json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": greeting()}),
            )
            .await?;
            host.receive().await?;
            host.send("", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
            host.receive().await?;
        }
        Ok(host)
    }

    pub async fn call(&mut self, params: Value) -> Result<String> {
        self.start_call(params).await?;
        self.receive().await
    }

    pub async fn start_call(&mut self, mut params: Value) -> Result<()> {
        let mut headers = "mcp-protocol-version: 2025-11-25\r\n".to_owned();
        if self.is_stateless {
            headers = format!(
                "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: {}\r\n",
                params["name"].as_str().unwrap_or_default()
            );
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        self.last_id += 1;
        self.send(
            &headers,
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": "tools/call", "params": params}),
        )
        .await
    }

    async fn send(&mut self, headers: &str, message: Value) -> Result<()> {
        let body = message.to_string();
        let request = format!(
            "POST /mcp HTTP/1.1\r\n{}{headers}content-length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        Ok(self.stream.write_all(request.as_bytes()).await?)
    }

    async fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line).await? > 0, "it hung up");
        Ok(line.trim_end().to_owned())
    }

    async fn read(&mut self, length: usize, body: &mut Vec<u8>) -> Result<()> {
        let start = body.len();
        body.resize(start + length, 0);
        self.stream.read_exact(&mut body[start..]).await.map(drop).context("the body was cut")
    }

    async fn receive(&mut self) -> Result<String> {
        let (status, mut length, mut body) = (self.line().await?, Some(0), Vec::new());
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            match name.to_ascii_lowercase().as_str() {
                "content-length" => length = value.parse().ok(),
                "transfer-encoding" => length = None,
                "mcp-session-id" if !self.headers.contains(value) => {
                    self.headers += &format!("{name}: {value}\r\n")
                }
                _ => {}
            }
        }
        self.read(length.unwrap_or(0), &mut body).await?;
        while length.is_none() {
            let chunk = usize::from_str_radix(&self.line().await?, 16)?;
            self.read(chunk, &mut body).await?;
            self.line().await?;
            length = (chunk == 0).then_some(0);
        }
        let body = String::from_utf8(body)?;
        ensure!(status.contains(" 20"), "{status}: {body}");
        Ok(body)
    }
}
