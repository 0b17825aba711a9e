//! Which reading of a result a filter runs on, and what the model is told of it.

use super::{Evaluation, Task};
use crate::mcp::results::{Format, Reading};
use crate::proxy::sandbox::{Author, Output, Program};

/// A filter may have been written for the text, where there is data to be had from it. So if one
/// reading gives no answer, the other is tried. A standing filter gets the text first: it was written
/// once, and must keep its answer.
pub(super) fn filter(
    task: &Task,
    input: &str,
    mut run: impl FnMut(&Reading) -> Evaluation,
) -> Evaluation {
    let mut first = Reading::of(input, task.list.as_ref());
    let mut second = first.simpler();
    if let Some(text) =
        second.as_mut().filter(|it| task.author == Author::Config && it.format == Format::Text)
    {
        std::mem::swap(&mut first, text);
    }
    let mut outcome = run(&first);
    if let Some(second) = second.filter(|_| !is_answer(&outcome, &first)) {
        let other = run(&second);
        if is_answer(&other, &second) || (outcome.is_err() && second.format != Format::Text) {
            (first, outcome) = (second, other);
        }
    }
    let mut output = outcome?;
    let reads_only_text = matches!(&task.program, Program::Js(code) if code.contains("text") && !code.contains("data"));
    if !reads_only_text {
        output.notes.insert(0, note_on(&first, task));
    }
    Ok(with_message(output, &first))
}

fn note_on(reading: &Reading, task: &Task) -> String {
    let best =
        (reading.format == Format::Text).then(|| Reading::of(reading.text, task.list.as_ref()));
    match best.filter(|best| best.format != Format::Text) {
        Some(best) => format!(
            "Read as one string, which suits this filter, although it holds {}.",
            best.format.name()
        ),
        None => reading.note(),
    }
}

/// The length of a text that holds data is no answer: the filter meant to count rows.
fn is_answer(outcome: &Evaluation, reading: &Reading) -> bool {
    let Ok(Output { answer: Some(answer), .. }) = outcome else { return false };
    if reading.format != Format::Text {
        return true;
    }
    let lengths = [reading.text.chars().count(), reading.text.encode_utf16().count()]
        .map(|it| it.to_string());
    let is_length = |number: &str| {
        lengths.iter().any(|length| length == number) && !reading.text.contains(number)
    };
    answer != "null"
        && !lengths.contains(answer)
        && !answer.split(|it: char| !it.is_ascii_digit()).any(is_length)
}

fn with_message(mut output: Output, reading: &Reading) -> Output {
    let is_news = |message: &&str| !output.answer.as_ref().is_some_and(|it| it.contains(message));
    let message = reading.message().filter(is_news);
    output.notes.extend(message.map(|message| format!("The result's text is: {message}")));
    output
}

/// That nothing matches in an error message must not pass for an answer.
pub(super) fn with_message_if_empty(output: Output, input: &str) -> Output {
    if output.answer.is_some() { output } else { with_message(output, &Reading::as_text(input)) }
}
