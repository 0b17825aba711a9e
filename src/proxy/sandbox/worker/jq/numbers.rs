//! Where jq's own answer would mislead: it compares a table's cells as strings, and rounds long
//! integers. Only for such input, these functions take the place of jq's.

use std::cmp::Ordering;
use std::rc::Rc;

use qj::jq::builtins::{CFn, CResult, binops, general};
use qj::jq::lang::bytecode::{Bytecode, SymbolTable};
use qj::jq::lang::execute::Jq;
use qj::jq::value::{Error, Number, Value};

use crate::mcp::results::Cell;

const HOW_TO_CONVERT: &str =
    "make a number of it first, as with `gsub(\"[^0-9.-]\"; \"\") | tonumber?`";

thread_local! {
    /// Whether an answer may differ from jq's, which rounds. A function of jq's can keep no state.
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which clippy misses on Windows")]
    pub(super) static HAS_KEPT_DIGITS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub(super) fn machine(bytecode: Rc<Bytecode>, is_table: bool) -> Jq {
    let mut bytecode = Rc::into_inner(bytecode).expect("it has just been compiled");
    let mut functions = SymbolTable::clone(&bytecode.globals);
    for function in &mut functions.cfunctions {
        let own = is_table.then(|| on_cells(function.name)).flatten();
        function.f = own.or_else(|| on_integers(function.name)).unwrap_or(function.f);
    }
    bytecode.globals = Rc::new(functions);
    let mut jq = Jq::new(Rc::new(bytecode));
    // These short cuts have jq's operators built in.
    jq.set_natives(false);
    jq.set_optimize(false);
    jq
}

/// The function for an operator, from an expression over its two operands.
macro_rules! binary {
    (|$left:ident, $right:ident| $body:expr) => {
        |_, input, operands| {
            // Otherwise `. + [1]` would copy an array that nothing else refers to.
            drop(input);
            let ($left, $right) =
                (std::mem::take(&mut operands[0]), std::mem::take(&mut operands[1]));
            $body
        }
    };
}

fn on_integers(name: &str) -> Option<CFn> {
    Some(match name {
        "_plus" => binary!(|left, right| exactly(left, right, PLUS)),
        "_minus" => binary!(|left, right| exactly(left, right, MINUS)),
        "_multiply" => binary!(|left, right| exactly(left, right, TIMES)),
        "_mod" => binary!(|left, right| exactly(left, right, MODULO)),
        _ => return None,
    })
}

fn on_cells(name: &str) -> Option<CFn> {
    Some(match name {
        "_plus" => binary!(|left, right| add(left, right)),
        "_minus" => binary!(|left, right| calculate(left, right, MINUS)),
        "_multiply" => binary!(|left, right| calculate(left, right, TIMES)),
        "_divide" => binary!(|left, right| calculate(left, right, OVER)),
        "_mod" => binary!(|left, right| calculate(left, right, MODULO)),
        "_equal" => binary!(|left, right| Ok(is_equal(left, right).into())),
        "_notequal" => binary!(|left, right| Ok((!is_equal(left, right)).into())),
        "_less" => binary!(|left, right| compare(left, right, Ordering::is_lt)),
        "_lesseq" => binary!(|left, right| compare(left, right, Ordering::is_le)),
        "_greater" => binary!(|left, right| compare(left, right, Ordering::is_gt)),
        "_greatereq" => binary!(|left, right| compare(left, right, Ordering::is_ge)),
        "sort" => |host, all, _| {
            general::f_sort_by_impl(host, all.clone(), &mut [keys(&all, Order::Sorted)?])
        },
        "unique" => |host, all, _| {
            general::f_unique_by_impl(host, all.clone(), &mut [keys(&all, Order::Grouped)?])
        },
        "min" => |host, all, _| {
            general::f_min_by_impl(host, all.clone(), &mut [keys(&all, Order::BlanksLast)?])
        },
        "max" => |host, all, _| {
            general::f_max_by_impl(host, all.clone(), &mut [keys(&all, Order::Sorted)?])
        },
        "_sort_by_impl" => {
            |host, all, by| general::f_sort_by_impl(host, all, &mut [keys(&by[0], Order::Sorted)?])
        }
        "_unique_by_impl" => |host, all, by| {
            general::f_unique_by_impl(host, all, &mut [keys(&by[0], Order::Grouped)?])
        },
        "_group_by_impl" => |host, all, by| {
            general::f_group_by_impl(host, all, &mut [keys(&by[0], Order::Grouped)?])
        },
        "_min_by_impl" => |host, all, by| {
            general::f_min_by_impl(host, all, &mut [keys(&by[0], Order::BlanksLast)?])
        },
        "_max_by_impl" => {
            |host, all, by| general::f_max_by_impl(host, all, &mut [keys(&by[0], Order::Sorted)?])
        }
        "_negate" => |host, value, none| binops::f_negate(host, as_number(value), none),
        _ => return None,
    })
}

struct Operator {
    exact: fn(i128, i128) -> Option<i128>,
    own: fn(Value, Value) -> CResult,
}

const PLUS: Operator = Operator { exact: i128::checked_add, own: binops::binop_plus };
const MINUS: Operator = Operator { exact: i128::checked_sub, own: binops::binop_minus };
const TIMES: Operator = Operator { exact: i128::checked_mul, own: binops::binop_multiply };
const MODULO: Operator = Operator { exact: i128::checked_rem, own: binops::binop_mod };
const OVER: Operator = Operator { exact: |_, _| None, own: binops::binop_divide };

fn exactly(left: Value, right: Value, operator: Operator) -> CResult {
    let integer = |value: &Value| {
        let number = value.as_number()?;
        match number.value() {
            small if small.abs() < super::LARGEST_EXACT_FLOAT => {
                (small.fract() == 0.0).then_some(small as i128)
            }
            _ => number.literal()?.parse().ok().inspect(|_| HAS_KEPT_DIGITS.set(true)),
        }
    };
    match integer(&left)
        .zip(integer(&right))
        .and_then(|(left, right)| (operator.exact)(left, right))
    {
        Some(small) if small.unsigned_abs() < 1 << 53 => Ok(Value::number(small as f64)),
        Some(long) => {
            HAS_KEPT_DIGITS.set(true);
            Ok(as_number(long.to_string().into()))
        }
        None => (operator.own)(left, right),
    }
}

/// `None` for anything but a string.
fn cell(value: &Value) -> Option<Cell> {
    value.as_str().map(Cell::of)
}

fn is_number(value: &Value) -> bool {
    matches!(value, Value::Number(_))
}

fn is_numeric(value: &Value) -> bool {
    is_number(value) || matches!(cell(value), Some(Cell::Number | Cell::Amount))
}

/// A cell that holds a number becomes one. All else stays as it is.
fn as_number(value: Value) -> Value {
    let text = value.as_str().filter(|text| Cell::of(text) == Cell::Number);
    text.and_then(|text| Number::from_literal(text.trim().as_bytes())).map_or(value, Value::from)
}

fn not_a_number(value: &Value) -> Error {
    Error::type_error(value, &format!("is a cell that is no plain number; {HOW_TO_CONVERT}"))
}

fn refuse_cells(operands: [&Value; 2]) -> Result<(), Error> {
    operands.into_iter().find(|it| cell(it).is_some()).map_or(Ok(()), |it| Err(not_a_number(it)))
}

fn add(left: Value, right: Value) -> CResult {
    match (cell(&left), cell(&right)) {
        (Some(_), Some(_)) if is_numeric(&left) && is_numeric(&right) => Err(Error::type_error2(
            &left,
            &right,
            r#"are cells, which are strings; use `tonumber` to add them, or "\(a)\(b)" to join them"#,
        )),
        (Some(Cell::Blank), None) if is_number(&right) => Ok(right),
        (None, Some(Cell::Blank)) if is_number(&left) => Ok(left),
        _ if is_number(&left) || is_number(&right) => calculate(left, right, PLUS),
        _ => binops::binop_plus(left, right),
    }
}

/// With a string, `*` repeats it and `/` splits it. That stays so for words.
fn calculate(left: Value, right: Value, operator: Operator) -> CResult {
    let is_word = |value: &Value| value.as_str() == Some(" ") || cell(value) == Some(Cell::Text);
    if is_word(&left) || is_word(&right) {
        return (operator.own)(left, right);
    }
    let (left, right) = (as_number(left), as_number(right));
    refuse_cells([&left, &right])?;
    exactly(left, right, operator)
}

fn is_equal(left: Value, right: Value) -> bool {
    if is_number(&left) || is_number(&right) {
        as_number(left) == as_number(right)
    } else {
        left == right
    }
}

/// A blank is neither less nor more than a number, as in SQL.
fn compare(left: Value, right: Value, holds: fn(Ordering) -> bool) -> CResult {
    let is_blank = |value: &Value| cell(value) == Some(Cell::Blank);
    let has_number = is_number(&left) || is_number(&right);
    if has_number && (is_blank(&left) || is_blank(&right)) {
        return Ok(false.into());
    }
    if !(has_number || is_numeric(&left) && is_numeric(&right)) {
        return Ok(holds(qj::jq::value::compare(&left, &right)).into());
    }
    let (left, right) = (as_number(left), as_number(right));
    refuse_cells([&left, &right])?;
    Ok(holds(qj::jq::value::compare(&left, &right)).into())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Sorted,
    /// So that the least is a number.
    BlanksLast,
    /// `7` and `007` stay apart, and a word among numbers is a group like any other.
    Grouped,
}

/// What to order by, with numbers for the cells wherever most hold one.
fn keys(all: &Value, order: Order) -> CResult {
    match all.as_array() {
        Some(all) => Ok(column(all.as_slice().to_vec(), order)?.into()),
        None => Ok(all.clone()),
    }
}

fn column(mut keys: Vec<Value>, order: Order) -> Result<Vec<Value>, Error> {
    // A key is often an array, as in `sort_by(.year, .month)`. Each of its places is a column.
    let width = |key: &Value| key.as_array().map(|parts| parts.len());
    if let Some(count) = keys
        .first()
        .and_then(width)
        .filter(|count| keys.iter().all(|key| width(key) == Some(*count)))
    {
        let mut rows = vec![Vec::new(); keys.len()];
        for place in 0..count {
            let parts = keys.iter().filter_map(|key| key.as_array()?.get(place).cloned());
            rows.iter_mut()
                .zip(column(parts.collect(), order)?)
                .for_each(|(row, part)| row.push(part));
        }
        return Ok(rows.into_iter().map(Value::from).collect());
    }
    let words = keys.iter().filter(|key| cell(key) == Some(Cell::Text)).count();
    if keys.iter().filter(|key| is_numeric(key)).count() <= words {
        return Ok(keys);
    }
    for key in &mut keys {
        *key = match (cell(key), order) {
            (_, Order::Grouped) => vec![as_number(key.clone()), key.clone()].into(),
            (Some(Cell::Blank), Order::Sorted) => Value::Null,
            (Some(Cell::Amount | Cell::Text), _) => return Err(not_a_number(key)),
            // jq puts any string after every number.
            _ => as_number(key.clone()),
        };
    }
    Ok(keys)
}
