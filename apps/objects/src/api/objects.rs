//! Put, lock, unlock and delete.

use plainsail::http::{self, IntoResponse, Json, Request, Response, StatusCode, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Call, Need, Reading, content, digests};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::Fetch;
use crate::store::Put;

const DESCRIPTION_BYTES_MAX: usize = 16 << 10;
/// Of a content's type, and of its encoding.
const LABEL_BYTES_MAX: usize = 1024;
const IDEMPOTENCY_KEY_BYTES_MAX: usize = 255;

/// A misspelt `lock` must not pass for a put without one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PutQuery {
    #[serde(default)]
    lock: bool,
}

pub(super) fn put(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let group = &call.group_in_path(request, Need::Write)?;
    let PutQuery { lock } = request.query()?;
    if lock && !group.lockable {
        return Err(not_lockable(&group.name));
    }
    let description = single_header(request, "Object-Description", DESCRIPTION_BYTES_MAX)?;
    if let Some(Err(error)) = description.map(serde_json::from_str::<IgnoredAny>) {
        let message = format!("the header Object-Description is not JSON: {error}");
        return Err(http::Error::new(StatusCode::BAD_REQUEST, "bad_json", message).into());
    }
    let idempotency_key = single_header(request, "Idempotency-Key", IDEMPOTENCY_KEY_BYTES_MAX)?;
    let [content_type, content_encoding] = ["Content-Type", "Content-Encoding"].map(|name| {
        let text = request.header(name).filter(|text| !text.is_empty());
        text.map_or(Ok(None), |_| single_header(request, name, LABEL_BYTES_MAX))
    });
    let (content_type, content_encoding) = (content_type?, content_encoding?);
    if request.header("content-range").is_some() {
        let message = "an object is stored whole, by one request; leave out Content-Range";
        return Err(http::Error::bad_request(message).into());
    }
    let promised = digests::promised(request)?;

    let length = request.content_length();
    let _transfer = call.begin_transfer(length)?;
    let put = Put {
        group,
        description,
        content_type,
        content_encoding,
        promised,
        idempotency_key,
        lock,
        length,
    };
    let record = call.api.store.put(&put, request)?;
    call.record(Reading::Bytes(record.content.size));
    let response =
        (StatusCode::CREATED, Json(json!({"id": record.id.to_string()}))).into_response();
    Ok(response.with_header(header::LOCATION, format!("/v1/objects/{}", record.id)))
}

fn single_header<'a>(
    request: &Request<'a>,
    name: &str,
    bytes_max: usize,
) -> Result<Option<&'a str>> {
    let problem = match (request.headers().get_all(name).iter().count(), request.header(name)) {
        (0, _) => return Ok(None),
        (1, Some(text)) if (1..=bytes_max).contains(&text.len()) => return Ok(Some(text)),
        (1, Some(text)) => format!("has {} bytes; it may have from 1 to {bytes_max}", text.len()),
        (1, None) => "is not UTF-8".into(),
        _ => "is given more than once".into(),
    };
    Err(http::Error::bad_request(format!("the header {name} {problem}")).into())
}

pub(super) fn delete(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let object = call.find(request.parse_param("id")?, Need::Write, Fetch::Record)?;
    if let Some(refusal) = content::version(&object.record).check(request) {
        return Ok(refusal);
    }
    call.api.store.delete(&object.record)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn lock(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    set_lock(call, request, true)
}

pub(super) fn unlock(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    set_lock(call, request, false)
}

fn set_lock(call: &mut Call, request: &Request<'_>, is_locked: bool) -> Result<Response> {
    let id: Id = request.parse_param("id")?;
    let object = call.find(id, Need::Write, Fetch::Record)?;
    let group = call.config.group_numbered(id.group());
    let is_lockable = group.map_or(object.record.lockable, |group| group.lockable);
    // A lock from when the group was lockable can still be removed.
    if !is_lockable && (is_locked || !call.api.store.is_locked(&object)?) {
        return Err(not_lockable(&call.group));
    }
    if let Some(refusal) = content::version(&object.record).check(request) {
        return Ok(refusal);
    }
    let _transfer = call.begin_transfer(Some(object.record.content.size))?;
    call.api.store.set_lock(id, is_locked)?;
    Ok(Json(json!({"id": id.to_string(), "locked": is_locked})).into_response())
}

fn not_lockable(group: &str) -> Error {
    let message = format!("the group {group:?} is not lockable; the config file can make it so");
    http::Error::new(StatusCode::CONFLICT, "not_lockable", message).into()
}
