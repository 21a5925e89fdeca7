//! `json_service` and `json_client`.

use plainsail_examples::{Server, output_of};
use serde_json::{Value, json};

use crate::{exchange, post};

fn order() -> Value {
    json!({
        "id": u64::MAX - 1,
        "placed": "2020年04月30日",
        "customer": {"name": "李明", "address": ["杭州", "西湖区"]},
        "lines": [
            {"item": "茶壶", "count": 2, "cents": "9007199254740993"},
            {"item": "茶杯", "count": 1, "cents": "1"},
        ],
    })
}

#[test]
fn an_order_keeps_its_numbers_and_dates_and_is_logged() {
    Server::with_each_placement("json_service", |server| {
        let receipt = json!({
            "id": u64::MAX - 1,
            "ships": "2020年05月01日",
            "total_cents": "18014398509481987",
            "card": "谢谢, 李明",
        });
        assert_eq!(post(server, "/v1/order", &order())?, (200, receipt));
        let logged = server.await_output("order 18446744073709551614 is from ")?;
        assert_eq!(logged.split_once(" request_id=").map(|(name, _)| name), Some("\"李明\""));
        Ok(())
    });
}

#[test]
fn a_null_or_given_card_replaces_the_one_that_a_missing_card_gets() {
    Server::with_each_placement("json_service", |server| {
        for card in [Value::Null, json!("生日快乐")] {
            let mut order = order();
            order["card"] = card.clone();
            assert_eq!(post(server, "/v1/order", &order)?.1.get("card"), Some(&card));
        }
        Ok(())
    });
}

#[test]
fn a_refusal_names_the_field_at_fault() {
    Server::with_each_placement("json_service", |server| {
        for (pointer, value, field) in [
            ("/id", json!(-1), "id"),
            ("/placed", json!("2020-04-19"), "placed"),
            ("/placed", json!("2020年02月30日"), "placed"),
            ("/customer/address/1", Value::Null, "customer.address[1]"),
            ("/lines/1/cents", json!("lots"), "lines[1].cents"),
        ] {
            let mut order = order();
            *order.pointer_mut(pointer).unwrap() = value;
            let (status, reply) = post(server, "/v1/order", &order)?;
            assert_eq!((status, &reply["error"]["field"]), (400, &json!(field)), "{reply}");
        }
        Ok(())
    });
}

#[test]
fn an_order_over_the_limit_is_refused() {
    Server::with_each_placement("json_service", |server| {
        let head = "POST /v1/order HTTP/1.1\r\nhost: shop\r\ncontent-length: 65537\r\n\r\n";
        assert!(exchange(server, head)?.starts_with("HTTP/1.1 413 "));
        Ok(())
    });
}

#[test]
fn the_client_prints_a_receipt_and_a_refusal() {
    Server::with_each_placement("json_service", |server| {
        assert_eq!(
            output_of("json_client", &[&server.next_address()?.to_string()]),
            "order 18446744073709551615 costs 3400 cents and ships on 2020-04-20\n\
             refused: 400 bad_request: lines is empty; order at least one item\n"
        );
        Ok(())
    });
}
