//! What goes into a statement, and what comes out.

use bytes::Bytes;

use crate::account::Key;
use crate::plumbing::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    Text(String),
    Bytes(Bytes),
}

/// A row whose columns are named after the fields of a struct. [`record!`] makes one.
pub trait Record {
    const COLUMNS: &str;
    /// Takes the values out of `row`, which has those columns.
    fn read(row: &mut [Value]) -> Self;
}

/// A column that is null, or of another type, reads as empty.
pub trait Column {
    fn read(value: Value) -> Self;
}

macro_rules! record {
    ($(#[$note:meta])* $name:ident { $($(#[$field_note:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$note])*
        #[derive(Clone, Default)]
        pub struct $name { $($(#[$field_note])* pub $field: $type),* }

        impl $crate::ledger::sql::Record for $name {
            const COLUMNS: &str = stringify!($($field),*);

            fn read(row: &mut [$crate::ledger::sql::Value]) -> Self {
                let mut values = row.iter_mut().map(std::mem::take);
                Self { $($field: $crate::ledger::sql::Column::read(values.next().unwrap_or_default())),* }
            }
        }

        impl From<$name> for Vec<$crate::ledger::sql::Value> {
            fn from(row: $name) -> Self {
                $crate::ledger::sql::values![$(row.$field),*]
            }
        }
    };
}
pub(crate) use record;

macro_rules! values {
    ($($value:expr),* $(,)?) => { Vec::from([$($crate::ledger::sql::Value::from($value)),*]) };
}
pub(crate) use values;

macro_rules! convert {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

convert! {
    i64 => Value::Integer,
    u64 => |count: u64| Value::Integer(count.cast_signed()),
    u32 => |number: u32| Value::Integer(number.into()),
    bool => |flag: bool| Value::Integer(flag.into()),
    Key => |key: Key| Value::Integer(key.0),
    Timestamp => |time: Timestamp| Value::Integer(time.0),
    &str => |text: &str| Value::Text(text.to_owned()),
    &String => |text: &String| Value::Text(text.clone()),
    String => Value::Text,
    Bytes => Value::Bytes,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! read {
    ($($type:ty: $variant:ident => $convert:expr),* $(,)?) => {$(
        impl Column for $type {
            fn read(value: Value) -> Self {
                if let Value::$variant(inner) = value { $convert(inner) } else { Self::default() }
            }
        }
    )*};
}

read! {
    i64: Integer => std::convert::identity,
    u64: Integer => i64::unsigned_abs,
    u32: Integer => |number| u32::try_from(number).unwrap_or(u32::MAX),
    bool: Integer => |number| number != 0,
    Key: Integer => Key,
    Timestamp: Integer => Timestamp,
    String: Text => std::convert::identity,
    Bytes: Bytes => std::convert::identity,
}

impl<T: Column> Column for Option<T> {
    fn read(value: Value) -> Self {
        (value != Value::Null).then(|| T::read(value))
    }
}
