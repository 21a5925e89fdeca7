//! What serde's ecosystem gives a controller, and errors that name the field.

use jiff::civil::Date;
use plainsail::http::Router;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::rust::double_option;
use serde_with::{As, DisplayFromStr, PickFirst, Same};

use crate::wire::{Wire, frame, post};
use crate::{Result, Site, on_loopback};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    id: u64,
    balance: i64,
    #[serde(with = "chinese_date")]
    placed: Date,
    /// Missing, null or text.
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    note: Option<Option<String>>,
    lines: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    name: String,
    #[serde(with = "As::<PickFirst<(Same, DisplayFromStr)>>")]
    count: u32,
    size: Size,
}

#[derive(Serialize, Deserialize)]
enum Size {
    Small,
    Large,
}

mod chinese_date {
    use jiff::civil::Date;
    use serde::{Deserialize, Deserializer, Serializer, de};

    const PATTERN: &str = "%Y年%m月%d日";

    pub fn serialize<S: Serializer>(date: &Date, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&date.strftime(PATTERN))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Date, D::Error> {
        Date::strptime(PATTERN, String::deserialize(input)?).map_err(de::Error::custom)
    }
}

fn order() -> Value {
    let lines = json!([
        {"name": "龙井茶", "count": 2, "size": "Small"},
        {"name": "茶壶", "count": 1, "size": "Large"},
    ]);
    json!({"id": u64::MAX, "balance": i64::MIN, "placed": "2020年04月19日", "lines": lines})
}

fn changed(pointer: &str, value: Value) -> Value {
    let mut order = order();
    *order.pointer_mut(pointer).unwrap() = value;
    order
}

fn shop() -> Result<Site> {
    let router = Router::new()
        .controller("/same", |order: Order| order)
        .controller("/next-day", |order: Order| -> plainsail::http::Result<Order> {
            Ok(Order { placed: order.placed.tomorrow()?, ..order })
        })
        .controller("/any", |value: Value| value);
    Site::start(router)
}

/// The body on which both transports agree.
fn answer(site: &Site, path: &str, body: &Value) -> Result<Value> {
    let http = Wire::to(site.http)?.ask(post(path, &body.to_string()))?;
    let framed = Wire::to(site.framed)?.call(path, body.clone())?;
    assert_eq!(framed["status"], http.status);
    let answer = serde_json::from_str(&http.body)?;
    assert_eq!(framed["body"], answer);
    Ok(answer)
}

#[test]
fn nested_lists_and_64_bit_integers_come_back_exactly() {
    on_loopback(|| {
        assert_eq!(answer(&shop()?, "/same", &order())?, order());
        Ok(())
    });
}

#[test]
fn null_and_missing_stay_apart() {
    on_loopback(|| {
        let (site, mut order) = (shop()?, order());
        assert_eq!(answer(&site, "/same", &order)?.get("note"), None);
        for note in [json!(null), json!("急")] {
            order["note"] = note.clone();
            assert_eq!(answer(&site, "/same", &order)?.get("note"), Some(&note));
        }
        Ok(())
    });
}

#[test]
fn a_number_may_come_as_a_string_and_a_date_in_a_chosen_pattern() {
    on_loopback(|| {
        let reply = answer(&shop()?, "/next-day", &changed("/lines/0/count", json!("2")))?;
        assert_eq!(reply, changed("/placed", json!("2020年04月20日")));
        Ok(())
    });
}

#[test]
fn an_error_names_the_field_at_fault() {
    on_loopback(|| {
        let site = shop()?;
        for (pointer, value, field) in [
            ("/id", json!(-1), "id"),
            ("/balance", json!(u64::MAX), "balance"),
            ("/placed", json!("2020年02月30日"), "placed"),
            ("/lines/1/count", json!("many"), "lines[1].count"),
            ("/lines/0/name", json!(null), "lines[0].name"),
            ("/lines/0/count", json!("\"[".repeat(99)), "lines[0].count"),
            ("/lines/0/size", json!(3), "lines[0].size"),
            ("/lines/1", json!({}), "lines[1]"),
        ] {
            let error = &answer(&site, "/same", &changed(pointer, value))?["error"];
            assert!(error["code"] == "bad_field" && error["field"] == field, "{error}");
            assert!(error["message"].as_str().is_some_and(|text| text.starts_with(field)));
        }
        for (body, name) in [(json!({}), "`id`"), (json!({"colour": 1}), "`colour`")] {
            assert!(answer(&site, "/same", &body)?["error"]["message"].to_string().contains(name));
        }
        Ok(())
    });
}

#[test]
fn broken_or_bottomless_json_gets_400() {
    on_loopback(|| {
        let site = shop()?;
        let mut wire = Wire::to(site.http)?;
        assert!(wire.ask(post("/same", "{\"id\": 1,"))?.body.contains("bad_json"));
        for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
            let deep = format!("{}1{}", open.repeat(50_000), close.repeat(50_000));
            assert_eq!(wire.ask(post("/any", &deep))?.status, 400);
            let call = format!(r#"{{"path": "/any", "head": {{"a": {deep}}}}}"#);
            assert_eq!(Wire::to(site.framed)?.send(frame(call))?.frame()?["status"], 400);
        }
        Ok(())
    });
}
