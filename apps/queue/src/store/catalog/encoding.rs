//! The catalog as a checkpoint has it.
//!
//! ```text
//! | last id | is marked | definitions | lanes, spent ones too | each run's head bytes |
//! ```
//!
//! Format 1 ends after the lanes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Catalog, Lane};
use crate::store::format::address::{Id, IdMap, LaneId};

type HeadBytes = Vec<(LaneId, Vec<Option<u64>>)>;

#[derive(Deserialize)]
pub struct Decoded {
    last_id: Id,
    is_marked: bool,
    definitions: BTreeMap<Id, Bytes>,
    lanes: IdMap<LaneId, Lane>,
    #[serde(deserialize_with = "unless_absent")]
    head_bytes: HeadBytes,
}

fn unless_absent<'de, D: Deserializer<'de>>(input: D) -> Result<HeadBytes, D::Error> {
    Ok(HeadBytes::deserialize(input).unwrap_or_default())
}

impl From<Decoded> for Catalog {
    fn from(decoded: Decoded) -> Catalog {
        let Decoded { last_id, is_marked, definitions, mut lanes, head_bytes } = decoded;
        for (id, sums) in head_bytes {
            let runs = lanes.get_mut(&id).into_iter().flat_map(|lane| &mut lane.runs);
            runs.zip(sums).for_each(|(run, sum)| run.head_bytes = sum);
        }
        let lanes = lanes.into_iter().map(|(id, lane)| (id, lane.into())).collect();
        Catalog {
            last_id,
            is_marked,
            definitions: Arc::new(definitions),
            lanes,
            ..Catalog::default()
        }
    }
}

struct AllLanes<'a>(&'a Catalog);

impl Serialize for AllLanes<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let in_use = self.0.lanes.iter().map(|(id, lane)| (id, Cow::Borrowed(&**lane)));
        let spent = self.0.spent.iter().map(|(id, &next)| (id, Cow::Owned(Lane::empty(next))));
        output.collect_map(in_use.chain(spent))
    }
}

impl Serialize for Catalog {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let sums = |lane: &Lane| lane.runs.iter().map(|run| run.head_bytes).collect();
        let head_bytes: HeadBytes = self.lanes.iter().map(|(&id, lane)| (id, sums(lane))).collect();
        (self.last_id, self.is_marked, &*self.definitions, AllLanes(self), head_bytes)
            .serialize(output)
    }
}
