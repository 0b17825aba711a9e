//! JavaScript, by QuickJS. A script's only ways out are the functions given to the prelude.

use rquickjs::context::EvalOptions;
use rquickjs::function::IntoArgs;
use rquickjs::{
    Array, Atom, Context, Ctx, FromJs, Function, IntoJs, Object, Persistent, Promise, Result,
    Runtime, Value,
};

use super::remarks::Remarks;
use super::source::{self, Setting};
use super::{Evaluation, Orders, literals, report};
use crate::mcp::protocol::Json;
use crate::mcp::results::{Cell, Data, Format, Reading, Table, has_long_integer};
use crate::proxy::sandbox::Output;
use crate::proxy::sandbox::frames::{Ending, Order, WorkerMessage};

const STACK_BYTES: usize = 4 << 20;
/// The name that `eval` gives its code, by which the prelude finds a line number.
const SCRIPT_NAME: &str = "<input>";
const WRAPPING_QUOTED: usize = 60;

const ROUNDING_NOTE: &str = "A Number past 2^53 may be rounded. Such integers are BigInt in the data; write them like 9007199254740993n.";

const UNDEFINED_NOTE: &str =
    "The value is `undefined`. End with `return <value>`, and check the names of the fields.";
const OBJECT_NOTE: &str =
    "An object was used as text, which gives [object Object]. JSON.stringify writes it out.";

/// A fresh runtime, good for one script.
pub(super) struct Engine {
    // Dropped in this order.
    prelude: Persistent<Object<'static>>,
    context: Context,
}

struct Prelude<'js> {
    ctx: Ctx<'js>,
    functions: Object<'js>,
}

impl Engine {
    pub(super) fn new(memory: usize) -> Self {
        let start = || {
            let runtime = Runtime::new()?;
            runtime.set_memory_limit(memory);
            // Collecting cycles while the input is read would find none, and take half the time.
            runtime.set_gc_threshold(memory / 16);
            runtime.set_max_stack_size(STACK_BYTES);
            let context = Context::full(&runtime)?;
            let prelude = context.with(|ctx| install(&ctx).map(|it| Persistent::save(&ctx, it)))?;
            Result::Ok(Self { prelude, context })
        };
        start().expect("memory allocation for the engine failed")
    }

    pub(super) fn filter(
        &self,
        code: &str,
        reading: &Reading,
        structured: Option<&Json>,
    ) -> Evaluation {
        self.with_prelude(|prelude| {
            let (ctx, is_table) = (&prelude.ctx, matches!(reading.data, Data::Table(_)));
            ctx.globals().set("text", reading.text)?;
            ctx.globals().set("data", value_of(ctx, reading)?)?;
            ctx.globals()
                .set("structured", parse(ctx, structured.map_or("null", Json::as_text))?)?;
            if is_table {
                prelude.call::<()>("expectCells", ())?;
            }
            let setting = if is_table { Setting::FilterOfTable } else { Setting::Filter };
            prelude.run(code, reading.text, setting, || Ok(false))
        })
    }

    /// The script may call tools, and the replies come from `orders`.
    pub(super) fn script(&self, code: &str, args: &str, orders: &Orders) -> Evaluation {
        let mut remarks = Remarks::default();
        let mut output = self.with_prelude(|prelude| {
            prelude.call::<()>("offerTools", (format!("{code} {args}"),))?;
            if !args.is_empty() {
                prelude.ctx.globals().set("args", parse(&prelude.ctx, args)?)?;
            }
            prelude.run(code, args, Setting::Script, || prelude.take_reply(orders, &mut remarks))
        })?;
        output.notes.extend(remarks.on(output.answer.as_deref()));
        Ok(output)
    }

    fn with_prelude(&self, run: impl FnOnce(&Prelude) -> Result<Evaluation>) -> Evaluation {
        self.context.with(|ctx| {
            let functions = self.prelude.clone().restore(&ctx);
            let attempt =
                functions.and_then(|functions| run(&Prelude { ctx: ctx.clone(), functions }));
            attempt.unwrap_or_else(|error| {
                let thrown = ctx.catch().get::<rquickjs::Coerced<String>>().map(|text| text.0);
                Err(match thrown {
                    _ if !error.is_exception() => error.to_string(),
                    Ok(message) if message != "null" => message,
                    _ => "InternalError: out of memory".to_owned(),
                })
            })
        })
    }
}

fn install<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    let print = |line: String| report(&WorkerMessage::Console, &line);
    let call = |call: u32, server: String, tool: String, arguments: String, is_raw: bool| {
        report(&WorkerMessage::Call { call, server, tool, is_raw }, &arguments);
    };
    host.set("print", Function::new(ctx.clone(), print)?)?;
    host.set("call", Function::new(ctx.clone(), call)?)?;
    host.set(
        "hasLongInteger",
        Function::new(ctx.clone(), |json: String| has_long_integer(&json))?,
    )?;
    let has_long_digits = |text: String| literals::has_long_digits(&text);
    host.set("hasLongDigits", Function::new(ctx.clone(), has_long_digits)?)?;
    host.set("kindOfCell", Function::new(ctx.clone(), |cell: String| Cell::of(&cell).name())?)?;
    let read = |ctx: Ctx<'js>, text: String, list: Option<String>| {
        value_of(&ctx, &Reading::of(&text, list.and_then(|it| Json::parse(it).ok()).as_ref()))
    };
    host.set("read", Function::new(ctx.clone(), read)?)?;
    // Most code needs neither of these, so they are compiled when it does.
    let load = |ctx: Ctx<'js>, name: String| {
        let source =
            if name == "cells" { include_str!("cells.js") } else { include_str!("results.js") };
        ctx.eval::<Function, _>(format!("({source})"))
    };
    host.set("load", Function::new(ctx.clone(), load)?)?;
    ctx.eval::<Function, _>(concat!("(", include_str!("prelude.js"), ")"))?.call((host,))
}

fn value_of<'js>(ctx: &Ctx<'js>, reading: &Reading) -> Result<Value<'js>> {
    match &reading.data {
        Data::Json(value) => parse(ctx, value),
        Data::Table(table) => rows(ctx, table),
        Data::Text => reading.text.into_js(ctx),
    }
}

/// The prelude's `JSON.parse` keeps long integers, and is slower.
fn parse<'js>(ctx: &Ctx<'js>, json: &str) -> Result<Value<'js>> {
    if has_long_integer(json) {
        ctx.globals().get::<_, Object>("JSON")?.get::<_, Function>("parse")?.call((json,))
    } else {
        ctx.json_parse(json)
    }
}

fn rows<'js>(ctx: &Ctx<'js>, table: &Table) -> Result<Value<'js>> {
    let key = |name: &String| Atom::from_str(ctx.clone(), name);
    let keys = table.columns.iter().map(key).collect::<Result<Vec<_>>>()?;
    let (rows, mut outcome) = (Array::new(ctx.clone())?, Ok(()));
    table.for_each_row(|row| {
        if outcome.is_ok() {
            outcome = Object::new(ctx.clone()).and_then(|object| {
                keys.iter().zip(row).try_for_each(|(key, cell)| object.set(key.clone(), cell))?;
                rows.set(rows.len(), object)
            });
        }
    });
    outcome.map(|()| rows.into_value())
}

/// Whether the code turns the input's long integers into Numbers.
fn may_round(code: &str, input: &str) -> bool {
    ["Number(", "parseInt(", "parseFloat("].iter().any(|name| code.contains(name))
        && has_long_integer(input)
}

/// The `Source` of `results.js`.
fn source_of<'js>(
    ctx: &Ctx<'js>,
    tool: &str,
    reading: &Reading,
    list: Option<&Json>,
) -> Result<Object<'js>> {
    let form = match reading.format {
        _ if reading.is_wrapped() => "document",
        Format::Json => "json",
        Format::Python | Format::List => "literal",
        Format::JsonLines | Format::Csv | Format::Tsv => "records",
        Format::LooseJson | Format::Yaml | Format::Markdown | Format::Text => "document",
    };
    let source = Object::new(ctx.clone())?;
    source.set("tool", tool)?;
    source.set("text", reading.text)?;
    source.set("list", list.map(Json::as_text))?;
    source.set("format", reading.description(WRAPPING_QUOTED))?;
    source.set("form", form)?;
    Ok(source)
}

impl<'js> Prelude<'js> {
    fn call<T: FromJs<'js>>(&self, name: &str, arguments: impl IntoArgs<'js>) -> Result<T> {
        self.functions.get::<_, Function>(name)?.call(arguments)
    }

    /// `take_reply` settles one of the code's calls, if it has any open.
    fn run(
        &self,
        code: &str,
        input: &str,
        setting: Setting,
        mut take_reply: impl FnMut() -> Result<bool>,
    ) -> Result<Evaluation> {
        let plain = source::without_types(source::unfenced(code));
        if let Some(mistake) = literals::first_inexact(&plain) {
            return Ok(Err(mistake));
        }
        let prepared = source::with_checked_operators(&plain, setting);
        let conclusion: Promise = self.call("conclude", (self.start(&prepared)?,))?;
        let conclusion: Object = loop {
            self.ctx.drain_jobs().ok();
            if let Some(conclusion) = conclusion.result() {
                break conclusion?;
            }
            if !take_reply()? {
                return Ok(Err("The code awaits a promise that nothing will settle.".to_owned()));
            }
        };
        if let Some(error) = conclusion.get("error")? {
            return Ok(Err(error));
        }
        let answer: Option<String> = conclusion.get("answer")?;
        let notes = [
            (conclusion.get("mayBeRounded")? || may_round(code, input), ROUNDING_NOTE),
            (answer.is_none() && !conclusion.get("hasPrinted")?, UNDEFINED_NOTE),
            (conclusion.get("hasObjectAsText")?, OBJECT_NOTE),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it.to_owned());
        Ok(Ok(Output { answer, notes: notes.collect(), extent: None }))
    }

    /// Takes the code as an expression, else as statements whose last value counts, else as the
    /// body of a function. Only a syntax error leads to the next, so nothing runs twice.
    fn start(&self, code: &str) -> Result<Promise<'js>> {
        if let Some(running) = self.call("startExpression", (code,))? {
            return Ok(running);
        }
        let mut options = EvalOptions::default();
        (options.strict, options.promise, options.filename) =
            (false, true, Some(SCRIPT_NAME.to_owned()));
        match self.ctx.eval_with_options::<Promise, _>(
            self.call::<String>("withLastObject", (code,))?,
            options,
        ) {
            Ok(script) => self.call("lastValue", (script,)),
            Err(_) => {
                self.ctx.catch();
                self.call("startBody", (code,))
            }
        }
    }

    fn take_reply(&self, orders: &Orders, remarks: &mut Remarks) -> Result<bool> {
        if !self.call::<bool>("isWaiting", ())? {
            return Ok(false);
        }
        report(&WorkerMessage::Waiting, "");
        let Ok((Order::Reply { call, ending }, body)) = orders.recv() else {
            std::process::exit(0)
        };
        match ending {
            Ending::Answered { tool, list } => {
                let reading = Reading::of(&body, list.as_ref());
                remarks.add(&tool, &reading);
                if matches!(reading.data, Data::Table(_)) {
                    self.call::<()>("expectCells", ())?;
                }
                let source = source_of(&self.ctx, &tool, &reading, list.as_ref())?;
                self.call::<()>("resolve", (call, value_of(&self.ctx, &reading)?, source))?;
            }
            Ending::Failed => self.call::<()>("reject", (call, body, false))?,
            Ending::Refused => self.call::<()>("reject", (call, body, true))?,
        }
        Ok(true)
    }
}
