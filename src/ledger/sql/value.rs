//! What goes into a statement, and what comes out.

use bytes::Bytes;

use super::{Result, StoreError};
use crate::account::Key;
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    /// The bits of an `f64`, so that rows can be sorted and hashed.
    Real(u64),
    Text(String),
    Bytes(Bytes),
}

/// A row whose columns are named after the fields of a struct. [`record!`] makes one.
pub trait Record: Sized {
    const COLUMNS: &str;
    const WIDTH: usize;
    /// Takes the values out of `row`, which has those columns.
    fn read(row: &mut [Value]) -> Result<Self>;
}

pub trait Column: Sized {
    /// `None` for a value of another type, or beyond this one's range. Null reads as empty.
    fn read(value: Value) -> Option<Self>;
}

macro_rules! record {
    ($(#[$note:meta])* $name:ident { $($(#[$field_note:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$note])*
        #[derive(Clone, Default)]
        pub struct $name { $($(#[$field_note])* pub $field: $type),* }

        impl $crate::ledger::sql::Record for $name {
            const COLUMNS: &str = stringify!($($field),*);
            const WIDTH: usize = [$(stringify!($field)),*].len();

            fn read(row: &mut [$crate::ledger::sql::Value]) -> $crate::ledger::sql::Result<Self> {
                let mut values = row.iter_mut().map(std::mem::take);
                Ok(Self { $($field: $crate::ledger::sql::Column::read(values.next().unwrap_or_default())
                    .ok_or_else(|| $crate::ledger::sql::StoreError::Damaged(stringify!($field).to_owned()))?),* })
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
    f64 => |figure: f64| Value::Real(figure.to_bits()),
    u64 => |count: u64| Value::Integer(i64::try_from(count).unwrap_or(i64::MAX)),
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
            fn read(value: Value) -> Option<Self> {
                match value {
                    Value::$variant(inner) => $convert(inner),
                    Value::Null => Some(Self::default()),
                    _ => None,
                }
            }
        }
    )*};
}

read! {
    i64: Integer => Some,
    u64: Integer => |number| u64::try_from(number).ok(),
    u32: Integer => |number| u32::try_from(number).ok(),
    bool: Integer => |number| Some(number != 0),
    Key: Integer => |number| Some(Key(number)),
    Timestamp: Integer => |number| Some(Timestamp(number)),
    String: Text => Some,
    Bytes: Bytes => Some,
}

impl Column for f64 {
    fn read(value: Value) -> Option<Self> {
        match value {
            Value::Real(bits) => Some(Self::from_bits(bits)),
            // SQLite gives a sum of no reals as a whole number.
            other => i64::read(other).map(|number| number as Self),
        }
    }
}

impl<T: Column> Column for Option<T> {
    fn read(value: Value) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::read(value).map(Some) }
    }
}

/// A row of figures, after the columns that say what they are of.
#[derive(Clone, Default)]
pub struct Line<K, S> {
    pub key: K,
    pub sums: S,
}

impl<K: Record, S: Summed> Line<K, S> {
    pub fn columns() -> String {
        format!("{}, {}", K::COLUMNS, S::names().join(", "))
    }

    pub(super) fn read(row: &mut [Value]) -> Result<Self> {
        let key = K::read(row)?;
        let mut figures = row.iter_mut().skip(K::WIDTH).map(|it| f64::read(std::mem::take(it)));
        let (mut sums, mut is_whole) = (S::default(), true);
        sums.visit(&mut |figure| match figures.next().flatten() {
            Some(read) => *figure = read,
            None => is_whole = false,
        });
        is_whole.then_some(Self { key, sums }).ok_or_else(|| StoreError::Damaged(Self::columns()))
    }
}

impl<K: Into<Vec<Value>>, S: Summed> From<Line<K, S>> for Vec<Value> {
    fn from(Line { key, mut sums }: Line<K, S>) -> Self {
        let mut values: Self = key.into();
        sums.visit(&mut |figure| values.push((*figure).into()));
        values
    }
}
