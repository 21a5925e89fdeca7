//! The query parameters of every list: `name`, `name_in`, `sort`, `columns` and `page`.

use std::cmp::Ordering;

use plainsail::http::{Error, Response, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Call, json_text};
use crate::access::Pattern;
use crate::front::http::slices::aside;

const PAGE_SIZE_DEFAULT: usize = 100;
const PAGE_SIZE_MAX: usize = 500;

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

impl Query {
    /// The rows that match, in their order. They are kept as they came, since as JSON they take many
    /// times the memory.
    fn select<T: Serialize>(
        &self,
        things: Vec<T>,
        pattern: Option<Pattern>,
    ) -> serde_json::Result<Vec<T>> {
        if self.name.is_empty() && self.sort.is_none() {
            return Ok(things);
        }
        let (part, mut rows) = (self.name.to_lowercase(), Vec::new());
        for thing in things {
            let row = serde_json::to_value(&thing)?;
            let matches = |path| {
                let name = field(&row, path).as_str().unwrap_or_default();
                pattern
                    .as_ref()
                    .map_or_else(|| name.to_lowercase().contains(&part), |it| it.matches(name))
            };
            if self.name_in.as_deref().unwrap_or("name").split(',').any(matches) {
                rows.push((
                    self.sort.as_ref().map(|path| field(&row, path).clone()).unwrap_or_default(),
                    thing,
                ));
            }
        }
        rows.sort_by(|first, second| compare(&first.0, &second.0));
        Ok(rows.into_iter().map(|(_, thing)| thing).collect())
    }

    fn write<T: Serialize>(&self, rows: &[T]) -> serde_json::Result<Box<RawValue>> {
        let Some(columns) = &self.columns else { return to_raw_value(rows) };
        let narrowed =
            rows.iter().map(|row| to_raw_value(&narrow(&serde_json::to_value(row)?, columns)));
        to_raw_value(&narrowed.collect::<Result<Vec<_>, _>>()?)
    }
}

impl Call<'_, '_> {
    /// Parks if there are many.
    pub(super) fn list<T: Serialize + Send>(
        &self,
        things: impl IntoIterator<Item = T>,
    ) -> Result<Response> {
        let (query, things) = (self.request.query::<Query>()?, Vec::from_iter(things));
        let pattern = (self.is_set("use_regex") && !query.name.is_empty())
            .then(|| format!("(?i){}", query.name));
        let pattern = pattern.map(Pattern::try_from).transpose().map_err(Error::bad_request)?;
        let page_size = query.page_size.unwrap_or(PAGE_SIZE_DEFAULT);
        if query.page.is_some_and(|page| page == 0 || !(1..=PAGE_SIZE_MAX).contains(&page_size)) {
            return Err(Error::bad_request(format!(
                "page starts at 1, and page_size is from 1 to {PAGE_SIZE_MAX}"
            )));
        }
        let (total_count, is_reversed) = (things.len(), self.is_set("sort_reverse"));
        let text = aside(total_count, || -> serde_json::Result<String> {
            let mut rows = query.select(things, pattern)?;
            if is_reversed {
                rows.reverse();
            }
            let Some(page) = query.page else {
                return Ok(Box::<str>::from(query.write(&rows)?).into());
            };
            let shown = rows.chunks(page_size).nth(page - 1).unwrap_or_default();
            serde_json::to_string(&json!({
                "items": query.write(shown)?,
                "item_count": shown.len(),
                "filtered_count": rows.len(),
                "total_count": total_count,
                "page": page,
                "page_size": page_size,
                "page_count": rows.len().div_ceil(page_size),
            }))
        })??;
        Ok(json_text(text))
    }
}
