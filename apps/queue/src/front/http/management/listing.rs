//! The query parameters of every list: `name`, `name_in`, `sort`, `columns` and `page`.

use std::cmp::Ordering;

use plainsail::http::{Error, Response, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Call;
use crate::access::Pattern;

const PAGE_SIZE_DEFAULT: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
/// The broker may share this thread, and should not wait for a long list.
const ROWS_PER_TURN: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    name: String,
    /// The fields that `name` searches.
    name_in: Option<String>,
    sort: Option<String>,
    columns: Option<String>,
    page: Option<usize>,
    page_size: Option<usize>,
}

/// A field's name may have dots, to reach into objects.
fn field<'a>(row: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(row, |value, name| &value[name])
}

fn compare(first: &Value, second: &Value) -> Ordering {
    let key = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::MIN);
    key(first).total_cmp(&key(second)).then_with(|| first.as_str().cmp(&second.as_str()))
}

fn narrow(row: &Value, columns: &str) -> Value {
    let mut narrowed = json!({});
    for path in columns.split(',').filter(|path| !field(row, path).is_null()) {
        *path.split('.').fold(&mut narrowed, |value, name| &mut value[name]) =
            field(row, path).clone();
    }
    narrowed
}

impl Call<'_, '_> {
    /// Parks now and then.
    pub(super) fn list<T: Serialize>(
        &self,
        things: impl IntoIterator<Item = T>,
    ) -> Result<Response> {
        let query: Query = self.request.query()?;
        let pattern = (self.is_set("use_regex") && !query.name.is_empty())
            .then(|| format!("(?i){}", query.name));
        let pattern = pattern.map(Pattern::try_from).transpose().map_err(Error::bad_request)?;
        let (part, mut rows, mut total_count) = (query.name.to_lowercase(), Vec::new(), 0);
        // Rows are kept as they came, since as JSON they take many times the memory.
        for thing in things {
            total_count += 1;
            if total_count % ROWS_PER_TURN == 0 {
                plainsail::yield_now()?;
            }
            let needs_json = !part.is_empty() || query.sort.is_some();
            let row = if needs_json { serde_json::to_value(&thing)? } else { Value::Null };
            let matches = |path| {
                let name = field(&row, path).as_str().unwrap_or_default();
                pattern
                    .as_ref()
                    .map_or_else(|| name.to_lowercase().contains(&part), |it| it.matches(name))
            };
            if query.name_in.as_deref().unwrap_or("name").split(',').any(matches) {
                rows.push((
                    query.sort.as_ref().map(|path| field(&row, path).clone()).unwrap_or_default(),
                    thing,
                ));
            }
        }
        rows.sort_by(|first, second| compare(&first.0, &second.0));
        if self.is_set("sort_reverse") {
            rows.reverse();
        }
        let show = |(_, thing): &(Value, T)| match &query.columns {
            Some(columns) => {
                serde_json::value::to_raw_value(&narrow(&serde_json::to_value(thing)?, columns))
            }
            None => serde_json::value::to_raw_value(thing),
        };
        let Some(page) = query.page else {
            return super::json(rows.iter().map(show).collect::<Result<Vec<_>, _>>()?);
        };
        let page_size = query.page_size.unwrap_or(PAGE_SIZE_DEFAULT);
        if page == 0 || !(1..=PAGE_SIZE_MAX).contains(&page_size) {
            return Err(Error::bad_request(format!(
                "page starts at 1, and page_size is from 1 to {PAGE_SIZE_MAX}"
            )));
        }
        let shown = rows.chunks(page_size).nth(page - 1).unwrap_or_default();
        super::json(json!({
            "items": shown.iter().map(show).collect::<Result<Vec<_>, _>>()?,
            "item_count": shown.len(),
            "filtered_count": rows.len(),
            "total_count": total_count,
            "page": page,
            "page_size": page_size,
            "page_count": rows.len().div_ceil(page_size),
        }))
    }
}
