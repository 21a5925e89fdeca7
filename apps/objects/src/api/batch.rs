//! Many objects in one reply, which is streamed, so its size costs no memory.

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use plainsail::http::{self, Request, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::Value;

use super::content::Download;
use super::{Call, JSON_BYTES_MAX, Need, Reading, error_json};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::Fetch;

const IDS_MAX: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    ids: Vec<WantedId>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct WantedId(Id);

impl TryFrom<Value> for WantedId {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map(WantedId)
    }
}

pub(super) fn get(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let Wanted { ids } = request.json_within(JSON_BYTES_MAX)?;
    if ids.len() > IDS_MAX {
        let message = format!("ids has {} entries; ask for at most {IDS_MAX} at once", ids.len());
        return Err(http::Error::bad_request(message).into());
    }
    let (transfer, mut call) =
        (call.begin_transfer(None)?, Call { operation: "batch_item", ..call.clone() });
    let response = Response::stream(move |output| {
        let _transfer = transfer;
        output.write_all(br#"{"objects":["#)?;
        for (index, WantedId(id)) in ids.into_iter().enumerate() {
            write!(output, r#"{}{{"id":"{id}","#, if index == 0 { "" } else { "," })?;
            send_one(&mut call, id, output)?;
            output.write_all(b"}")?;
        }
        output.write_all(b"]}")
    });
    Ok(response.with_header(header::CONTENT_TYPE, "application/json"))
}

fn send_one(call: &mut Call, id: Id, output: &mut dyn Write) -> io::Result<()> {
    let checked = call.find(id, Need::Read, Fetch::FirstChunks).and_then(|object| {
        let size = object.record.content.size;
        let mut download = Download::begin(&call.api.store, object, 0..size)?;
        download.check_rest(&call.api.store).map(|()| (download, size))
    });
    match checked.map_err(Error::into_refusal) {
        Ok((download, size)) => {
            call.record(Reading::Reply(StatusCode::OK));
            output.write_all(br#""content_base64":""#)?;
            let mut encoder = EncoderWriter::new(output, &STANDARD);
            download.send(&call.api.store, &mut encoder)?;
            call.record(Reading::Bytes(size));
            encoder.finish()?.write_all(b"\"")
        }
        Err(refusal) => {
            call.record(Reading::Reply(refusal.status()));
            write!(output, r#""error":{}"#, error_json(&refusal))
        }
    }
}
