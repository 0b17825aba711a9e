//! The JSON objects of a file, one at a time, however a bucket or an export has laid them out.
//!
//! They may stand a line each, in an array, run together, or each behind a time stamp.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use bytes::Bytes;

use crate::plumbing::zstd::ZstdFrames;

const READ_AT_ONCE: usize = 256 << 10;

pub struct Objects<R> {
    reader: R,
}

pub enum Object {
    /// Its braces match. It may still be no JSON.
    Whole(Bytes),
    /// Cut off, or larger than [`Objects::LARGEST`].
    Broken,
}

/// How far into an object the reading is.
#[derive(Default)]
struct Nesting {
    depth: u64,
    is_in_string: bool,
    is_escaped: bool,
    is_at_line_start: bool,
}

enum Step {
    NeedsMore,
    /// The object ends with the byte before this one.
    Ends(usize),
    Breaks(usize),
}

impl Objects<Box<dyn BufRead>> {
    /// Firehose compresses objects without naming them so, which is why the first bytes decide.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(READ_AT_ONCE, File::open(path)?);
        let reader: Box<dyn BufRead> = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(BufReader::with_capacity(
                READ_AT_ONCE,
                flate2::bufread::MultiGzDecoder::new(file),
            )),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                Box::new(BufReader::with_capacity(READ_AT_ONCE, ZstdFrames::new(file)))
            }
            _ => Box::new(file),
        };
        Ok(Self { reader })
    }
}

impl<R: BufRead> Objects<R> {
    pub const LARGEST: usize = 64 << 20;

    pub fn new(reader: R) -> Self {
        Self { reader }
    }

    pub fn next(&mut self) -> io::Result<Option<Object>> {
        self.reader.skip_until(b'{')?;
        let (mut text, mut nesting) = (vec![b'{'], Nesting { depth: 1, ..Nesting::default() });
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok((text.len() > 1).then_some(Object::Broken));
            }
            let step = nesting.follow(buffer);
            let (Step::Ends(length) | Step::Breaks(length)) = step else {
                let length = buffer.len();
                if text.len() <= Self::LARGEST {
                    text.extend_from_slice(buffer);
                }
                self.reader.consume(length);
                continue;
            };
            text.extend_from_slice(&buffer[..length]);
            self.reader.consume(length);
            let is_whole = matches!(step, Step::Ends(_)) && text.len() <= Self::LARGEST;
            return Ok(Some(if is_whole { Object::Whole(text.into()) } else { Object::Broken }));
        }
    }
}

impl Nesting {
    /// No string has a line break, and only an outermost object opens a line. Either shows that a writer broke off.
    fn follow(&mut self, bytes: &[u8]) -> Step {
        let mut place = 0;
        while place < bytes.len() {
            if self.is_in_string && !self.is_escaped {
                let Some(plain) = memchr::memchr3(b'"', b'\\', b'\n', &bytes[place..]) else {
                    break;
                };
                place += plain;
            }
            let byte = bytes[place];
            let is_at_line_start = std::mem::replace(&mut self.is_at_line_start, byte == b'\n');
            match byte {
                b'\n' if self.is_in_string => return Step::Breaks(place),
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' => self.is_in_string = !self.is_in_string,
                b'{' if is_at_line_start => return Step::Breaks(place),
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => return Step::Ends(place + 1),
                b'}' => self.depth -= 1,
                _ => {}
            }
            place += 1;
        }
        Step::NeedsMore
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(text: &str, at_once: usize) -> Vec<String> {
        let mut objects = Objects::new(BufReader::with_capacity(at_once, text.as_bytes()));
        let shown = |object| match object {
            Object::Whole(text) => String::from_utf8_lossy(&text).into_owned(),
            Object::Broken => "broken".to_owned(),
        };
        std::iter::from_fn(|| objects.next().unwrap()).map(shown).collect()
    }

    #[test]
    fn a_broken_object_takes_no_other_with_it() {
        let text = "\u{feff}[{\"a\":\"}\\\"{\"},{\"b\":{}}]\r\n12:00 {\"c\":\"cut\n{\"d\":[\n{\"e\":1}{\"f\"";
        for at_once in [1, 2, 7, 1000] {
            assert_eq!(
                objects(text, at_once),
                [r#"{"a":"}\"{"}"#, r#"{"b":{}}"#, "broken", "broken", r#"{"e":1}"#, "broken"]
            );
        }
    }
}
