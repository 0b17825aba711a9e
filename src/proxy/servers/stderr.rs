//! The last lines of a server's stderr.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// The last lines that a server wrote to stderr, safe to show.
#[derive(Default)]
pub(super) struct StderrTail(pub Mutex<VecDeque<String>>);

impl StderrTail {
    pub(super) fn lines(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
