//! Amazon Bedrock's model invocation logs, from S3 or CloudWatch.

use std::path::Path;

use super::objects::{Object, Objects};
use super::report::{Belonging, Content, Reading, Report, Unreadable, Usage, time_of};
use crate::account::{Key, ReportKind};
use crate::mcp::protocol::{Json, Members};
use crate::model::api::Api;
use crate::model::usage::ProviderUsage;
use crate::settings::config::Affiliation;
use crate::sources::tap::{Recording, usage_in};

const SYSTEM: &str = "bedrock";

pub(super) fn is_record(row: &Members) -> bool {
    row.string("schemaType").as_deref() == Some("ModelInvocationLog")
}

/// `log` is the file that has the record.
pub(super) fn read(row: &Members, log: Option<&Path>) -> Reading {
    let [input, output] =
        ["input", "output"].map(|key| row.get(key).map(Json::members).unwrap_or_default());
    let of_input = |key| ProviderUsage::figure(&input, &[key]);
    let (cache_read, cache_write) =
        (of_input("cacheReadInputTokenCount"), of_input("cacheWriteInputTokenCount"));
    let tokens = ProviderUsage {
        input: of_input("inputTokenCount") + cache_read + cache_write,
        cache_read,
        cache_write,
        cache_write_1h: 0,
        output: ProviderUsage::figure(&output, &["outputTokenCount"]),
    };
    let operation = row.string("operation").unwrap_or_default();
    if (row.present("errorCode").is_some() && tokens.output == 0) || operation == "CountTokens" {
        return Ok(None);
    }
    let (id, model) = row.string("requestId").zip(row.string("modelId")).ok_or(Unreadable)?;
    let at = row.get("timestamp").and_then(time_of).ok_or(Unreadable)?;
    // An ARN has the account's number, and ends in the model or the inference profile.
    let model = model.rsplit('/').next().unwrap_or_default().to_owned();
    let path = format!(
        "/model/{model}/{}",
        if operation.starts_with("Converse") { "converse" } else { "invoke" }
    );
    let reply = body(&output, "output", log).unwrap_or(Json::EMPTY_OBJECT);
    // Only the reply tells how long a cache is kept, and only the record has the end of a stream that was cut.
    let of_reply = Api::of_path(&path).and_then(|api| usage_in(api, &reply.clone().into_bytes()));
    let of_reply = of_reply.filter(|it| it.input > 0).unwrap_or(tokens);
    let fuller = if of_reply.input >= tokens.input { of_reply } else { tokens };
    let has_whole_output = tokens.output > of_reply.output;
    let tokens = ProviderUsage { output: tokens.output.max(of_reply.output), ..fuller };
    let read = |request: Json| {
        Recording::read(&path, &request.into_bytes(), &reply.clone().into_bytes()).ok()
    };
    let mut recording = body(&input, "input", log).and_then(read);
    if let Some(recording) = &mut recording {
        recording.reply.usage = Some(tokens);
        recording.reply.unfinished.take_if(|_| has_whole_output);
        // A gateway in front of Bedrock gives the same reply another id.
        recording.reply.id = None;
    }
    let tag = |keys: &[&str]| keys.iter().find_map(|key| row.get("requestMetadata")?.string(key));
    let session = tag(&["conversation", "session", "session_id"])
        .or_else(|| recording.as_ref()?.prompt.conversation.clone());
    let conversation = (session.map(|id| Belonging::session(&id, None)))
        .or_else(|| Belonging::by_opening(recording.as_ref()?, &reply))
        .unwrap_or_else(|| Belonging::unnamed(Key::of(&id)));
    let caller = || Some(row.get("identity")?.string("arn")?.rsplit(['/', ':']).next()?.to_owned());
    let (kind, content) = match recording {
        Some(recording) => (ReportKind::ProviderRequest, Content::Request(Box::new(recording))),
        None => (
            ReportKind::BareUsage,
            Content::Usage(Box::new(Usage { model, tokens, ..Usage::default() })),
        ),
    };
    Ok(Some(Report {
        system: SYSTEM,
        id: Key::of(&id),
        kind,
        host: SYSTEM.to_owned(),
        whose: Affiliation {
            user: tag(&["user", "user_id", "userId"]).or_else(caller),
            team: tag(&["team", "team_id", "teamId"]),
            project: tag(&["project"]),
            service: tag(&["service", "application"]),
            machine: None,
        },
        conversation,
        started: at,
        ended: at,
        content,
    }))
}

/// A body of over 100 kB is a file of its own, in a folder `data` beside or above the log.
fn body(side: &Members, name: &str, log: Option<&Path>) -> Option<Json> {
    if let Some(inline) = side.present(&format!("{name}BodyJson")) {
        return Some(inline.clone());
    }
    let address = side.string(&format!("{name}BodyS3Path"))?;
    let file = Path::new(&address).file_name()?;
    let path = log?
        .ancestors()
        .skip(1)
        .map(|folder| folder.join("data").join(file))
        .find(|it| it.is_file())?;
    let mut objects = Objects::open(&path).ok()?;
    let mut all = Vec::new();
    while let Some(Object::Whole(text)) = objects.next().ok()? {
        all.push(Json::parse(text).ok()?);
    }
    // A stream's reply is a list of its events.
    if all.len() > 1 { Some(Json::array(&all)) } else { all.pop() }
}
