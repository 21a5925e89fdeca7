//! The embedded back end's entries as they are stored, for `plainsail-objects backup` to copy.

use plainsail::http::{self, IntoResponse, Json, Request, Response, StatusCode};
use serde::Deserialize;

use super::{Call, Need};
use crate::backend::Backend;
use crate::backend::served::encode_entries;
use crate::config::ALL_GROUPS;
use crate::error::Result;
use crate::shelf::format::{BATCH_CHUNKS, CONTROL};

const SMALL_ENTRIES_MAX: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    first: String,
    last: String,
    limit: usize,
    values: bool,
}

fn backend(call: &Call) -> Result<&dyn Backend> {
    call.rights.require(Need::Read, ALL_GROUPS)?;
    let message = "this server's objects are in MongoDB; copy them with `migrate --from` its URL";
    let shared = || http::Error::new(StatusCode::CONFLICT, "not_embedded", message);
    Ok(call.api.store.embedded().ok_or_else(shared)?)
}

pub(super) fn partitions(call: &mut Call, _: &mut Request<'_>) -> Result<Response> {
    Ok(Json(backend(call)?.partitions()?).into_response())
}

pub(super) fn entries(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let (backend, partition) = (backend(call)?, request.parse_param::<String>("partition")?);
    let Wanted { first, last, limit, values } = request.query()?;
    let limit_max =
        if values && partition != CONTROL { 1 + BATCH_CHUNKS } else { SMALL_ENTRIES_MAX };
    let keys = match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last && limit <= limit_max => first..=last,
        _ => {
            let message = format!("give two keys in order, and a limit of at most {limit_max}");
            return Err(http::Error::bad_request(message).into());
        }
    };
    let transfer = call.begin_transfer(None)?;
    let bytes = encode_entries(match values {
        true => backend.scan(&partition, keys, limit)?,
        false => backend
            .keys(&partition, keys, limit)?
            .into_iter()
            .map(|key| (key, Vec::new()))
            .collect(),
    });
    Ok(Response::sized_stream(bytes.len() as u64, move |output| {
        let _transfer = transfer;
        output.write_all(&bytes)
    }))
}
