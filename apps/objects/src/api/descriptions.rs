//! What is known about an object, and about a page of a group's objects.

use plainsail::http::{self, IntoResponse, Json, Request, Response, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Call, Need, error_json};
use crate::clock::rfc3339;
use crate::error::Result;
use crate::id::Id;
use crate::shelf::format::Record;
use crate::shelf::{Fetch, Listed, Page};

const PAGE_OBJECTS_DEFAULT: usize = 100;
const PAGE_OBJECTS_MAX: usize = 1000;

#[derive(Serialize)]
struct Description<'a> {
    id: String,
    group: &'a str,
    size: u64,
    created: String,
    expires: Option<String>,
    locked: bool,
    description: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_encoding: Option<&'a str>,
}

impl<'a> Description<'a> {
    fn of(record: &'a Record, group: &'a str, locked: bool) -> serde_json::Result<Self> {
        Ok(Description {
            id: record.id.to_string(),
            group,
            size: record.content.size,
            created: rfc3339(record.created),
            expires: record.expires.map(rfc3339),
            locked,
            description: record.description.as_deref().map(serde_json::from_str).transpose()?,
            content_type: record.content_type.as_deref(),
            content_encoding: record.content_encoding.as_deref(),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PageQuery {
    after: Option<u64>,
    count: Option<usize>,
}

pub(super) fn describe(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let object = call.find(request.parse_param("id")?, Need::Read, Fetch::Record)?;
    let description =
        Description::of(&object.record, &call.group, call.api.store.is_locked(&object)?);
    Ok(Json(description.map_err(http::Error::internal)?).into_response())
}

pub(super) fn list(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let group = call.group_in_path(request, Need::Read)?;
    let PageQuery { after, count } = request.query()?;
    let count = count.unwrap_or(PAGE_OBJECTS_DEFAULT);
    if !(1..=PAGE_OBJECTS_MAX).contains(&count) {
        let message = format!("count is {count}; it has to be from 1 to {PAGE_OBJECTS_MAX}");
        return Err(http::Error::bad_request(message).into());
    }
    let transfer = call.begin_transfer(None)?;
    let page = match after.map_or(Some(Id(0)), |after| Id(after).next()) {
        Some(first) => call.api.store.page(group.id, first, count)?,
        None => Page::new(),
    };
    let response = Response::stream(move |output| {
        let _transfer = transfer;
        output.write_all(br#"{"objects":["#)?;
        for (index, (id, listed)) in page.into_iter().enumerate() {
            let json = match listed {
                Ok(Listed { record, is_locked }) => {
                    serde_json::to_string(&Description::of(&record, &group.name, is_locked)?)?
                }
                Err(error) => {
                    json!({"id": id.to_string(), "error": error_json(&error.into_refusal())})
                        .to_string()
                }
            };
            write!(output, "{}{json}", if index == 0 { "" } else { "," })?;
        }
        output.write_all(b"]}")
    });
    Ok(response.with_header(header::CONTENT_TYPE, "application/json"))
}
