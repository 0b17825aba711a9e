//! jq, by jaq. Its integers have no size limit.

use std::collections::HashSet;

use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::{Num, Val, read};
use regex::{Captures, Regex};

use super::{Evaluation, report};
use crate::protocol::Json;
use crate::results::{Data, Table};
use crate::sandbox::Output;
use crate::text;

const NO_IMPORTS: &str = "jq: there are no modules or files to import";
const LARGEST_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// The builtins that are written in jq, each with the words that it uses.
pub(super) struct Library(Vec<(Def<&'static str>, HashSet<String>)>);

impl Library {
    pub(super) fn parse() -> Self {
        let missing = load::parse(include_str!("missing.jq"), |parser| parser.defs());
        let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        let with_words = |definition: Def<&'static str>| {
            let used = words(&format!("{:?}", definition.body)).map(str::to_owned).collect();
            (definition, used)
        };
        Self(all.chain(missing.expect("the file is valid jq")).map(with_words).collect())
    }

    /// Compiling them all would take longer than most filters run. A definition can use only earlier ones.
    fn needed_by(&self, code: &str) -> Vec<Def<&'static str>> {
        let (mut wanted, mut needed): (HashSet<_>, _) = (words(code).collect(), Vec::new());
        for (definition, used) in self.0.iter().rev() {
            if wanted.contains(definition.name.trim_start_matches('@')) {
                wanted.extend(used.iter().map(String::as_str));
                needed.push(definition.clone());
            }
        }
        needed.reverse();
        needed
    }

    pub(super) fn run(&self, code: &str, input: &str, structured: Option<&Json>) -> Evaluation {
        let arena = Arena::default();
        let modules =
            Loader::new(self.needed_by(code)).load(&arena, File { code, path: () }).map_err(
                |errors| errors.first().map(|(_, error)| syntax_error(error)).unwrap_or_default(),
            )?;
        load::import(&modules, |_| Err(String::new())).map_err(|_| NO_IMPORTS)?;
        let filter = Compiler::default()
            .with_funs(jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs()))
            .with_global_vars(["$text", "$structured"])
            .compile(modules)
            .map_err(|errors| {
                let undefined = errors.iter().flat_map(|(_, names)| names);
                let names: Vec<_> =
                    undefined.map(|(name, kind)| format!("{} {name}", kind.as_str())).collect();
                format!("jq: undefined {}", names.join(", "))
            })?;
        let text = if code.contains("$text") { input.to_owned().into() } else { Val::Null };
        let structured = structured.map_or(Ok(Val::Null), |json| parse(json.as_text()))?;
        let context = Ctx::<data::JustLut<Val>>::new(&filter.lut, Vars::new([text, structured]));
        let mut answer = Answer::default();
        for output in filter.id.run((context, value_of(input)?)) {
            match output.map_err(|exception| exception.get_err()) {
                Ok(value) => answer.push(value),
                Err(Ok(error)) => return Err(format!("jq: {}", abridged(&error.to_string()))),
                Err(Err(_halt)) => break,
            }
        }
        Ok(Output { answer: answer.0, note: None })
    }
}

/// One output a line, with strings unquoted as by `jq -rc`.
#[derive(Default)]
struct Answer(Option<String>);

impl Answer {
    fn push(&mut self, value: Val) {
        let line = match &value {
            Val::TStr(text) => String::from_utf8_lossy(text).into_owned(),
            _ => as_jq_prints(&value).to_string(),
        };
        let text = match &mut self.0 {
            Some(text) => {
                text.push('\n');
                text
            }
            none => none.insert(String::new()),
        };
        text.push_str(&line);
        // An endless stream would otherwise meet the output limit only after the others.
        if text.len() > super::PIECE_BYTES {
            report(&super::Report::Piece, text);
            text.clear();
        }
    }
}

/// jaq prints `6 / 2` as `3.0`, and what is no number as `NaN`.
fn as_jq_prints(value: &Val) -> Val {
    match value {
        Val::Num(Num::Float(number)) if !number.is_finite() => Val::Null,
        Val::Num(Num::Float(number))
            if number.fract() == 0.0 && number.abs() < LARGEST_EXACT_FLOAT =>
        {
            Val::Num(Num::from_integral(*number as i64))
        }
        Val::Arr(elements) => elements.iter().map(as_jq_prints).collect(),
        Val::Obj(members) => Val::obj(
            members.iter().map(|(key, value)| (key.clone(), as_jq_prints(value))).collect(),
        ),
        other => other.clone(),
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
}

fn value_of(input: &str) -> Result<Val, String> {
    match Data::detect(input) {
        Data::Json(value) => parse(value),
        Data::JsonLines(values) => values.into_iter().map(parse).collect(),
        Data::Table(table) => Ok(rows(&table)),
        Data::Text => Ok(input.to_owned().into()),
    }
}

fn parse(json: &str) -> Result<Val, String> {
    read::parse_single(json.as_bytes())
        .or_else(|_| read::parse_single(without_half_surrogates(json).as_bytes()))
        .map_err(|error| format!("jq cannot read the result ({error}); try js"))
}

/// JavaScript servers emit them when they cut text, and jaq refuses them.
fn without_half_surrogates(json: &str) -> String {
    let escapes = Regex::new(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
        .expect("the pattern is valid");
    let mended = |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned();
    escapes.replace_all(json, mended).into_owned()
}

fn rows(table: &Table) -> Val {
    let keys: Vec<Val> = table.columns.iter().map(|name| name.clone().into()).collect();
    let object = |row: csv::StringRecord| {
        Val::obj(keys.iter().cloned().zip(row.iter().map(|cell| cell.to_owned().into())).collect())
    };
    table.rows().map(object).collect()
}

fn syntax_error(error: &load::Error<&str>) -> String {
    let (expected, found) = match error {
        load::Error::Io(_) => return NO_IMPORTS.to_owned(),
        load::Error::Lex(errors) => {
            errors.first().map(|(expected, found)| (expected.as_str(), *found))
        }
        load::Error::Parse(errors) => {
            errors.first().map(|(expected, found)| (expected.as_str(), *found))
        }
    }
    .unwrap_or_default();
    let place = if found.is_empty() {
        "the end".to_owned()
    } else {
        format!("`{}`", text::clip(found, 40))
    };
    format!("jq: syntax error: expected {expected} at {place}")
}

/// jaq quotes the whole offending value, which may be the whole result.
fn abridged(message: &str) -> String {
    const KEPT: usize = 150;
    if message.len() <= 3 * KEPT {
        return message.to_owned();
    }
    let (start, end) =
        (message.floor_char_boundary(KEPT), message.ceil_char_boundary(message.len() - KEPT));
    format!("{} … {}", &message[..start], &message[end..])
}
