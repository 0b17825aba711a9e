//! [`Json`]: a JSON value kept as the text it arrived in.
//!
//! Reading a member borrows from that text and editing one splices it, so everything that the
//! proxy does not own (unknown fields, key order, spacing, 30-digit integers) survives.

pub(super) mod members;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::Members;
use super::scan::{scan, scan_members};

/// One valid JSON value in UTF-8, without outer whitespace. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(pub(super) Bytes);

impl Json {
    pub const EMPTY_OBJECT: Self = Self(Bytes::from_static(b"{}"));
    pub const NULL: Self = Self(Bytes::from_static(b"null"));

    pub fn parse(text: impl Into<Bytes>) -> serde_json::Result<Self> {
        let text = text.into();
        if scan(&text, |_| ()).is_some() && str::from_utf8(&text).is_ok() {
            return Ok(Self(text.slice_ref(text.trim_ascii())));
        }
        // It is serde that can say what is wrong.
        let raw: &RawValue = serde_json::from_slice(&text)?;
        Ok(Self(text.slice_ref(raw.get().as_bytes())))
    }

    /// Serializes one of our own values.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        let text = serde_json::to_vec(value).expect("our own types have string keys only");
        Self(text.into())
    }

    pub fn array<'a>(elements: impl IntoIterator<Item = &'a Json>) -> Self {
        let mut text = vec![b'['];
        for element in elements {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(&element.0);
        }
        text.push(b']');
        Self(text.into())
    }

    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Json)>) -> Self {
        let mut text = Vec::with_capacity(128);
        text.push(b'{');
        for (key, value) in members {
            if text.len() > 1 {
                text.push(b',');
            }
            serde_json::to_writer(&mut text, key).expect("a vector takes any write");
            text.push(b':');
            text.extend_from_slice(&value.0);
        }
        text.push(b'}');
        Self(text.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    pub fn as_text(&self) -> &str {
        std::str::from_utf8(&self.0).expect("validated as UTF-8 on construction")
    }

    pub fn byte_len(&self) -> usize {
        self.0.len()
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_array(&self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_string(&self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn is_number(&self) -> bool {
        matches!(self.0.first(), Some(b'-' | b'0'..=b'9'))
    }

    pub fn is_null(&self) -> bool {
        self.as_bytes() == b"null"
    }

    pub fn is_true(&self) -> bool {
        self.as_bytes() == b"true"
    }

    /// A quick test that rules out parsing most large payloads.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.0, text.as_bytes()).is_some()
    }

    /// The string's value. Half a surrogate pair, which JavaScript servers emit when they cut
    /// text, becomes U+FFFD.
    pub fn as_string(&self) -> Option<String> {
        self.is_string().then(|| string_value(&self.0).into_owned())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    /// The members of an object; none for any other value.
    pub fn members(&self) -> Members {
        Members::split(&self.0).map(|(members, _)| members).unwrap_or_default()
    }

    /// The elements of an array; none for any other value.
    pub fn elements(&self) -> Vec<Json> {
        let mut elements = Vec::new();
        if self.is_array() {
            scan(&self.0, |element| elements.push(Self(self.0.slice(element))));
        }
        elements
    }

    /// The last member of that name, as in [`Members::get`].
    pub fn get(&self, key: &str) -> Option<Json> {
        let mut found = None;
        scan_members(&self.0, |name, value| {
            if string_value(&self.0[name]) == key {
                found = Some(value);
            }
        });
        found.map(|value| Self(self.0.slice(value)))
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.get(key)?.as_string()
    }

    pub fn at(&self, path: &[&str]) -> Option<Json> {
        path.iter().try_fold(self.clone(), |json, key| json.get(key))
    }

    /// Sets a member and leaves every other byte alone. A value that is no object counts as `{}`.
    ///
    /// Every duplicate of the key is set: parsers disagree on which one wins, and the peer must
    /// read the value that was checked here.
    #[must_use]
    pub fn with(&self, key: &str, value: &Json) -> Self {
        let (mut spans, mut end) = (Vec::new(), None);
        scan_members(&self.0, |name, value| {
            end = Some(value.end);
            spans.extend((string_value(&self.0[name]) == key).then_some(value));
        });
        if !spans.is_empty() {
            return self.splice(&spans, &value.0);
        }
        let member = Self::object([(key, value.clone())]);
        let Some(end) = end else { return member };
        let addition = [b",", &member.0[1..member.0.len() - 1]].concat();
        self.splice(std::slice::from_ref(&(end..end)), &addition)
    }

    #[must_use]
    pub fn with_string(&self, key: &str, value: &str) -> Self {
        self.with(key, &Self::of(value))
    }

    /// Sets a nested member, making the objects on the way.
    #[must_use]
    pub fn with_at(&self, path: &[&str], value: &Json) -> Self {
        let Some((key, rest)) = path.split_first() else {
            return value.clone();
        };
        let inner = self.get(key).unwrap_or(Self::EMPTY_OBJECT);
        self.with(key, &inner.with_at(rest, value))
    }

    /// Removes members. The values of the others keep their bytes and their order.
    #[must_use]
    pub fn without(&self, keys: &[&str]) -> Self {
        let mut has_any = false;
        scan_members(&self.0, |name, _| has_any |= keys.contains(&&*string_value(&self.0[name])));
        if !has_any {
            return self.clone();
        }
        let members = self.members();
        let kept = members.iter().filter(|(key, _)| !keys.contains(key));
        Self::object(kept.map(|(key, value)| (key, value.clone())))
    }

    /// A copy that does not keep the rest of its message in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    fn splice(&self, spans: &[Range<usize>], replacement: &[u8]) -> Self {
        let mut text = Vec::with_capacity(self.0.len() + replacement.len());
        let mut copied = 0;
        for span in spans {
            text.extend_from_slice(&self.0[copied..span.start]);
            text.extend_from_slice(replacement);
            copied = span.end;
        }
        text.extend_from_slice(&self.0[copied..]);
        Self(text.into())
    }
}

/// The value of a valid string literal.
pub(super) fn string_value(literal: &[u8]) -> Cow<'_, str> {
    let inner = &literal[1..literal.len() - 1];
    match memchr::memchr(b'\\', inner).is_none().then(|| str::from_utf8(inner)) {
        Some(Ok(plain)) => Cow::Borrowed(plain),
        _ => serde_json::from_slice(literal)
            .map_or_else(|_| Cow::default(), |LossyString(text)| text.into()),
    }
}

struct LossyString(String);

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct BytesVisitor;
        impl Visitor<'_> for BytesVisitor {
            type Value = LossyString;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<LossyString, E> {
                Ok(LossyString(match str::from_utf8(bytes) {
                    Ok(text) => text.to_owned(),
                    // A lone surrogate is three invalid bytes here, but one character.
                    Err(_) => String::from_utf8_lossy(bytes)
                        .replace("\u{fffd}\u{fffd}\u{fffd}", "\u{fffd}"),
                }))
            }
        }
        deserializer.deserialize_bytes(BytesVisitor)
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_slice(&self.0).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self(String::from(Box::<str>::from(raw)).into()))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &'static str) -> Json {
        Json::parse(text).unwrap()
    }

    #[test]
    fn an_edit_leaves_the_other_bytes_alone() {
        let object = json(r#"{ "z" : 1.50, "name":"a" , "n":123456789012345678901234567890 }"#);
        assert_eq!(
            object.with_string("name", "b").with_at(&["m", "k"], &Json::NULL).as_text(),
            r#"{ "z" : 1.50, "name":"b" , "n":123456789012345678901234567890,"m":{"k":null} }"#
        );
    }

    #[test]
    fn every_spelling_of_a_repeated_key_is_set() {
        let object = json(r#"{"name":"a","n\u0061me":"b"}"#);
        assert_eq!(object.string("name").unwrap(), "b");
        assert_eq!(object.with_string("name", "c").as_text(), r#"{"name":"c","n\u0061me":"c"}"#);
    }

    #[test]
    fn half_a_surrogate_pair_is_read_as_a_replacement_character() {
        assert_eq!(json(r#"{"\ud83d":"a\ud83d"}"#).string("\u{fffd}").unwrap(), "a\u{fffd}");
    }
}
