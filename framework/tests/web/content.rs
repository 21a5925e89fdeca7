//! Compression, cookies, forms and the OpenAPI document.

use std::io::{self, Cursor, Read};

use flate2::read::GzDecoder;
use plainsail::http::{self, Client, IntoResponse, Request, Response, Router, header, types};
use plainsail::sync::channel;
use plainsail::{fs, time};
use serde_json::json;

use crate::wire::{Wire, post_with};
use crate::{MOMENT, Result, Site, ask, everywhere, on_loopback, pattern, simulated};

fn fetch(
    site: &Site,
    path: &str,
    headers: &[(&str, &str)],
) -> Result<types::Response<http::ResponseBody>> {
    let request = types::Request::get(site.url(path));
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    Ok(Client::new().send(request.body("")?)?)
}

const GZIP: (&str, &str) = ("accept-encoding", "br, GZip;q=0.5");

#[test]
fn text_is_compressed_for_those_who_accept_it_and_files_keep_their_conditions() {
    on_loopback(|| {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("a.txt"), pattern(200_000))?;
        let router = Router::new()
            .get("/text/{length}", |request| -> http::Result<String> {
                Ok(String::from_utf8(pattern(request.parse_param("length")?))?)
            })
            .get("/binary", |_| pattern(2000))
            .files("/files", folder.path())
            .compress();
        let site = Site::start(router)?;
        for (path, length) in
            [("/text/2000", 2000), ("/text/300000", 300_000), ("/files/a.txt", 200_000)]
        {
            let mut response = fetch(&site, path, &[GZIP])?;
            assert_eq!(response.headers()["content-encoding"], "gzip");
            let packed = response.body_mut().bytes()?;
            let text = io::read_to_string(GzDecoder::new(&packed[..]))?;
            assert!(packed.len() < length / 10 && text.as_bytes() == pattern(length));
        }
        for (path, headers, varies) in [
            ("/text/1000", &[GZIP][..], false),
            ("/binary", &[GZIP], false),
            ("/files/a.txt", &[GZIP, ("range", "bytes=0-4999")], false),
            ("/text/2000", &[], true),
            ("/text/2000", &[("accept-encoding", "*, gzip; q=0")], true),
        ] {
            let mut response = fetch(&site, path, headers)?;
            assert_eq!(response.headers().contains_key("vary"), varies, "{path}");
            assert!(response.body_mut().bytes()?.starts_with(b"abcdef"), "{path}");
        }
        let packed = fetch(&site, "/files/a.txt", &[GZIP])?;
        let tag = packed.headers()["etag"].to_str()?;
        assert_eq!(fetch(&site, "/files/a.txt", &[GZIP, ("if-none-match", tag)])?.status(), 304);
        assert_eq!(fetch(&site, "/files/a.txt", &[GZIP, ("if-match", tag)])?.status(), 200);
        let resumed = [("if-range", tag), ("range", "bytes=9-")];
        assert_eq!(fetch(&site, "/files/a.txt", &resumed)?.status(), 200);
        Ok(())
    });
}

#[test]
fn a_compressed_stream_is_sent_at_each_flush_and_a_failed_one_never_looks_whole() {
    everywhere(|| {
        let (go_on, gate) = channel(1);
        let router = Router::new()
            .get("/events", move |_| {
                let gate = gate.clone();
                Response::stream(move |output| {
                    output.write_all(b"data: first\n\n")?;
                    output.flush().and_then(|()| Ok(gate.recv()?))
                })
                .with_header(header::CONTENT_TYPE, "text/plain")
            })
            .get("/short", |_| {
                Response::reader(Cursor::new(pattern(2000)), Some(2001))
                    .with_header(header::CONTENT_TYPE, "text/plain")
            });
        let site = Site::start(router.compress())?;
        let mut events = GzDecoder::new(fetch(&site, "/events", &[GZIP])?.into_body());
        let mut first = [0; 13];
        events.read_exact(&mut first)?;
        assert_eq!(&first, b"data: first\n\n");
        go_on.send(())?;
        assert_eq!(io::read_to_string(events)?, "");
        assert!(
            io::read_to_string(GzDecoder::new(fetch(&site, "/short", &[GZIP])?.into_body()))
                .is_err()
        );
        Ok(())
    });
}

#[test]
fn a_cookies_text_stays_text() {
    let router = Router::new()
        .get("/set", |_| {
            ().into_response().with_cookie(("cart", "茶; Path=/x\r\n")).with_cookie(("b", "2"))
        })
        .get("/get", |request| request.cookie("cart").unwrap_or_default());
    let reply = ask(&router, "GET", "/set", &[]);
    let (pair, attributes) = reply.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert_eq!(
        (attributes, reply.head.matches("set-cookie").count()),
        ("HttpOnly; SameSite=Lax; Path=/", 2)
    );
    let jar = [("cookie", "xcart=1"), ("cookie", &*format!("broken; a=b; {pair}"))];
    assert_eq!(ask(&router, "GET", "/get", &jar).body, "茶; Path=/x\r\n");
}

fn list_parts(request: &mut Request<'_>) -> http::Result<String> {
    let (mut parts, mut list) = (request.multipart()?, String::new());
    while let Some(mut part) = parts.next_part()? {
        let text = if part.name() == "skipped" { String::new() } else { part.text()? };
        list +=
            &format!("{} {:?} {:?} {text}|", part.name(), part.file_name(), part.content_type());
    }
    Ok(list)
}

#[test]
fn a_multipart_body_is_read_part_by_part_wherever_it_is_split() {
    simulated(|| {
        let site = Site::start(Router::new().post("/", list_parts).max_body_bytes(500_000))?;
        let form = |kind: &str, body: &str| {
            post_with("/", &format!("Content-Type: {kind}\r\nContent-Length: {}", body.len()), body)
        };
        let part = |fields: &str, content: &str| {
            format!("--B\r\nContent-Disposition: form-data; {fields}\r\n\r\n{content}\r\n")
        };
        let kind = "multipart/form-data; boundary=\"B\"";
        let body = |skipped: usize| {
            part("name=\"a\"", "1\r\n--C")
                + &part("name=\"skipped\"", &"x".repeat(skipped))
                + &part("name=\"f\"; filename=\"../up/茶.txt\"\r\nContent-Type: text/plain", "")
                + "--B--\r\n"
        };
        let expected =
            "a None None 1\r\n--C|skipped None None |f Some(\"茶.txt\") Some(\"text/plain\") |";
        let mut wire = Wire::to(site.http)?;
        for (skipped, piece) in [(3, 1), (3, 2), (3, 7), (3, 1000), (300_000, 40_000)] {
            for bytes in form(kind, &body(skipped)).as_bytes().chunks(piece) {
                wire.send(bytes)?;
                time::sleep(MOMENT / 10)?;
            }
            assert_eq!(wire.reply()?.body, expected, "{piece}");
        }
        for (request, status) in [
            (form("text/plain", ""), 415),
            (form(kind, &part("name=\"a\"", "cut")), 400),
            (form(kind, &("x".repeat(200_000) + "\r\n" + &body(0))), 400),
        ] {
            assert_eq!(Wire::to(site.http)?.ask(request)?.status, status);
        }
        Ok(())
    });
}

#[test]
fn the_openapi_document_follows_the_types_and_the_nesting() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        count: u16,
    }

    let price = |order: Order| -> http::Result<u32> { Ok(u32::from(order.count) * 2) };
    let api =
        || Router::new().documented("/price", "Price an order", price).controller("/hidden", price);
    let router = Router::new().nest("/v1", api()).nest("/shops/{shop}", api()).openapi(
        "/openapi.json",
        "Shop",
        "1",
    );
    let document: serde_json::Value =
        serde_json::from_str(&ask(&router, "GET", "/openapi.json", &[]).body).unwrap();
    let (first, second) = (
        &document["paths"]["/v1/price"]["post"],
        &document["paths"]["/shops/{shop}/price"]["post"],
    );
    assert_eq!(document["paths"].as_object().unwrap().len(), 2);
    assert_eq!(
        first["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/Order"
    );
    assert_eq!(
        first["responses"]["200"]["content"]["application/json"]["schema"]["type"],
        "integer"
    );
    assert_eq!(document["components"]["schemas"]["Order"]["required"], json!(["count"]));
    assert!(
        second["parameters"][0]["name"] == "shop" && first["operationId"] != second["operationId"]
    );
    let priced = router.call(types::Request::post("/v1/price").body(r#"{"count": 4}"#).unwrap());
    assert_eq!(priced.unwrap().body(), b"8");
}
