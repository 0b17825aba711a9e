//! The steps that every call goes through, one by one: `cargo bench --bench micro`.

mod support;

use std::hint::black_box;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ctxtax::for_benches::{Message, Tokenizer};
use support::{percentile, server};

fn time<T>(name: &str, bytes: usize, mut work: impl FnMut() -> T) {
    let batch = (100_000 / bytes).max(1) as u32;
    let mut round = |_| {
        let started = Instant::now();
        (0..batch).for_each(|_| drop(black_box(work())));
        started.elapsed() / batch
    };
    let micros = percentile(&mut (0..51).map(&mut round).collect::<Vec<Duration>>(), 0.5) * 1000.0;
    println!("{name:<22} {bytes:>9} bytes {micros:>10.2} µs {:>8.0} MB/s", bytes as f64 / micros);
}

fn main() {
    for size in [100, 1_200_000] {
        let line = Bytes::from(format!(
            r#"{{"jsonrpc":"2.0","id":1,"result":{}}}"#,
            server::text_result(&server::rows(size, false))
        ));
        let Ok(message @ Message::Response(response)) = &Message::parse(&line, 512) else {
            panic!("the line is a response")
        };
        let result = response.outcome.as_ref().expect("it is a result");
        time("check a message", line.len(), || Message::parse(&line, 512));
        time("find a member", line.len(), || result.get("isError"));
        time("write a message", line.len(), || message.to_line());
        time("count a result", line.len(), || Tokenizer::default().count_result(result));
    }
}
