//! Parameters, middleware, panics and static files.

use plainsail::fs;
use plainsail::http::{Response, Result, Router};
use serde::Deserialize;
use serde_json::json;

use crate::wire::{Wire, get, post};
use crate::{Site, everywhere, on_loopback, routes};

#[test]
fn parameters_are_decoded_and_a_bad_one_is_named() {
    #[derive(Deserialize)]
    struct Page {
        size: u8,
        word: String,
    }

    everywhere(|| {
        let site =
            Site::start(routes().get("/shops/{name}/{aisle}", |request| -> Result<String> {
                let (aisle, Page { size, word }) =
                    (request.parse_param::<u8>("aisle")?, request.query()?);
                Ok(format!("{} {aisle} {size} {word}", request.param("name").unwrap_or_default()))
            }))?;
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(get("/shops/%E8%8C%B6/3?size=5&word=a+b%26"))?.body, "茶 3 5 a b&");
        for (path, name) in [("/shops/a/x", "aisle"), ("/shops/a/3?size=256&word=", "size")] {
            let reply = wire.ask(get(path))?;
            assert!(reply.status == 400 && reply.body.contains(name), "{reply:?}");
        }
        let reply = wire.ask(get("/echo"))?;
        assert_eq!((reply.status, reply.header("allow")), (405, Some("POST")));
        Ok(())
    });
}

#[test]
fn the_first_middleware_is_outermost_and_sees_unrouted_requests() {
    everywhere(|| {
        let router = ["outer", "inner"].into_iter().fold(routes(), |router, name| {
            router.wrap(move |request, next| next.run(request).with_header("via", name))
        });
        let site = Site::start(router)?;
        let reply = Wire::to(site.http)?.ask(get("/nowhere"))?;
        assert!(
            reply.status == 404 && reply.head.contains("via: inner\nvia: outer\n"),
            "{reply:?}"
        );
        Ok(())
    });
}

#[test]
fn a_panic_gives_500_and_harms_no_other_request() {
    on_loopback(|| {
        let router = routes()
            .controller("/panic", |_: u8| -> u8 { panic!("a secret") })
            .get("/late", |_| Response::stream(|_| panic!("in a stream")));
        let site = Site::start(router)?;
        let mut wire = Wire::to(site.http)?;
        let reply = wire.ask(post("/panic", "1"))?;
        assert!(reply.status == 500 && !reply.body.contains("secret"), "{reply:?}");
        assert_eq!(wire.ask(get("/"))?.body, "home");
        assert_eq!(wire.send(get("/late"))?.rest()?, "");

        let mut wire = Wire::to(site.framed)?;
        assert_eq!(wire.call("/panic", json!(1))?["status"], 500);
        assert_eq!(wire.call("/double", json!(1))?["body"], 2);
        site.running.stop()?;
        assert_eq!((site.stats().connections, site.stats().requests), (0, 0));
        Ok(())
    });
}

#[test]
fn files_are_served_from_their_folder_and_from_nowhere_else() {
    on_loopback(|| {
        let root = tempfile::tempdir()?;
        fs::create_dir_all(root.path().join("public/docs"))?;
        for name in ["secret", "public/.env", "public/茶.css", "public/docs/index.html"] {
            fs::write(root.path().join(name), name)?;
        }
        let site = Site::start(Router::new().files("/static", root.path().join("public")))?;
        let mut wire = Wire::to(site.http)?;

        let reply = wire.ask(get("/static/%E8%8C%B6.css"))?;
        assert_eq!(reply.body, "public/茶.css");
        assert_eq!(reply.header("content-type"), Some("text/css; charset=utf-8"));
        let known = format!("If-None-Match: {}\r\nHost", reply.header("etag").ok_or("no tag")?);
        assert_eq!(wire.ask(get("/static/%E8%8C%B6.css").replace("Host", &known))?.status, 304);
        let part = get("/static/docs/").replace("Host", "Range: bytes=7-10\r\nHost");
        assert_eq!(wire.ask(part)?.brief(), (206, "docs"));
        assert_eq!(wire.ask(get("/static/docs"))?.header("location"), Some("./docs/"));
        assert_eq!(wire.ask(get("/static/docs/"))?.body, "public/docs/index.html");

        let absolute = root.path().join("secret").display().to_string();
        for path in [
            "../secret",
            "%2e%2e/secret",
            "..%2fsecret",
            "docs/../../secret",
            "docs%5c..%5c..%5csecret",
            &absolute,
            &absolute.replace('/', "%2f"),
            ".env",
            "a%00",
            "%ff",
            "docs/index.html/",
            &"a".repeat(5000),
        ] {
            assert_eq!(wire.ask(get(&format!("/static/{path}")))?.status, 404, "{path}");
        }
        Ok(())
    });
}
