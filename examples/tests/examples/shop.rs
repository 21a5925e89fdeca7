//! `shop` as a real binary, with real PostgreSQL and Redis and the real broker.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use plainsail::http::{Client, types};
use plainsail::{JoinHandle, Runtime, sync};
use plainsail_examples::{HANG_LIMIT, Server};
use plainsail_test_servers::TestServer;
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Message, WebSocket};

use crate::broker;

struct Queue {
    runtime: Runtime,
    address: String,
    running: Option<(sync::Sender<()>, JoinHandle<bool>)>,
}

impl Queue {
    fn start(&mut self, data: &Path) -> io::Result<()> {
        let ((ask_to_stop, stop), data, address) =
            (sync::channel(1), data.into(), self.address.clone());
        let serve = move || broker::open(data, &address).run(&stop).is_ok();
        self.running = Some((ask_to_stop, self.runtime.handle().spawn(serve)?));
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        let (ask_to_stop, served) = self.running.take().expect("it runs");
        drop(ask_to_stop);
        assert!(served.join()?, "the broker failed");
        Ok(())
    }
}

struct World {
    shop: Server,
    suppliers: Server,
    postgres: TestServer,
    redis: TestServer,
    queue: Queue,
    data: tempfile::TempDir,
}

impl World {
    fn start() -> io::Result<World> {
        let (postgres, redis, data) =
            (TestServer::postgres(), TestServer::redis(), tempfile::tempdir()?);
        // Clients take their ports on 127.0.0.1, so none can take this one during a restart.
        let address = TcpListener::bind("127.0.0.2:0")?.local_addr()?.to_string();
        let mut queue = Queue { runtime: Runtime::builder().build()?, address, running: None };
        queue.start(data.path())?;
        let suppliers = Server::start("suppliers", &[], &[])?;
        let settings = [
            ("SHOP_POSTGRES", &*postgres.url()),
            ("SHOP_REDIS", &redis.url()),
            ("SHOP_AMQP", &broker::url(&queue.address)),
            ("SHOP_SUPPLIERS", &suppliers.address.to_string()),
        ];
        Ok(World {
            shop: Server::start("shop", &[], &settings)?,
            suppliers,
            postgres,
            redis,
            queue,
            data,
        })
    }
}

struct Visitor<'a> {
    shop: &'a Server,
    client: Client,
    cookie: String,
}

impl Visitor<'_> {
    fn new<'a>(shop: &'a Server, name: &str) -> io::Result<Visitor<'a>> {
        let mut visitor = Visitor { shop, client: Client::new(), cookie: String::new() };
        let login = json!({"name": name, "password": "secret"});
        assert_eq!(visitor.ask("POST", "/orders", &json!({}))?.0, 401);
        assert_eq!(visitor.ask("POST", "/users", &login)?.0, 201);
        let reply = visitor.client.post_json(&format!("http://{}/login", shop.address), &login)?;
        let cookie = reply.headers()["set-cookie"].to_str().unwrap();
        visitor.cookie = cookie.split(';').next().unwrap().into();
        Ok(visitor)
    }

    fn ask(&self, method: &str, path: &str, body: &Value) -> io::Result<(u16, Value)> {
        let request = types::Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.shop.address))
            .header("cookie", &self.cookie)
            .header("x-request-id", body["item"].as_str().unwrap_or("none"));
        let mut reply = self.client.send(request.body(&body.to_string()).unwrap())?;
        Ok((reply.status().as_u16(), reply.body_mut().json().unwrap_or_default()))
    }

    fn order(&self, item: &str, count: u32) -> io::Result<(u16, Value)> {
        self.ask("POST", "/orders", &json!({"item": item, "count": count}))
    }

    fn news(&self) -> io::Result<WebSocket<std::net::TcpStream>> {
        let url = format!("ws://{}/orders/news", self.shop.address);
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert("cookie", self.cookie.parse().unwrap());
        Ok(tungstenite::client(request, self.shop.connect()?).unwrap().0)
    }
}

fn wait_until(mut condition: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let started = Instant::now();
    while !condition()? {
        assert!(started.elapsed() < HANG_LIMIT, "it never came to pass");
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn next_json(socket: &mut WebSocket<std::net::TcpStream>) -> Value {
    serde_json::from_str(socket.read().unwrap().to_text().unwrap()).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn an_order_goes_from_a_login_to_its_owners_websocket() -> io::Result<()> {
    let world = World::start()?;
    let (ann, bob) = (Visitor::new(&world.shop, "ann")?, Visitor::new(&world.shop, "bob")?);
    let wrong = json!({"name": "ann", "password": "guess"});
    assert_eq!(
        [ann.ask("POST", "/login", &wrong)?.0, ann.ask("POST", "/users", &wrong)?.0],
        [401, 409]
    );

    let (mut anns_news, mut bobs_news) = (ann.news()?, bob.news()?);
    let (status, mut order) = ann.order("teapot", 2)?;
    assert_eq!((status, &order["cents"], &order["status"]), (201, &json!(2500), &json!("placed")));
    order["status"] = json!("shipped");
    assert_eq!(next_json(&mut anns_news), order);
    let path = format!("/orders/{}", order["id"]);
    assert_eq!(bob.ask("GET", &path, &Value::Null)?.0, 404);
    assert_eq!(ann.ask("GET", "/orders", &Value::Null)?, (200, json!([order])));
    assert_eq!(ann.ask("GET", &path, &Value::Null)?, (200, order));
    assert_eq!(bob.order("teapot", 1)?.1["id"], next_json(&mut bobs_news)["id"]);

    for (item, count, status) in
        [("teapot", 0, 400), ("teapot", 41, 409), ("kettle", 1, 404), ("samovar", 1, 504)]
    {
        assert_eq!(ann.order(item, count)?.0, status, "{count} of {item}");
    }
    let priced = || world.suppliers.await_output("pricing ");
    assert_eq!(priced()?, "item=teapot request_id=teapot");
    assert_eq!(priced()?, "item=kettle request_id=kettle", "the teapot's price was cached");

    drop(bobs_news);
    world.shop.terminate()?;
    let Message::Close(Some(frame)) = anns_news.read().unwrap() else { panic!("no close") };
    assert_eq!(frame.code, CloseCode::Away);
    let (status, output) = world.shop.finish()?;
    assert!(
        status.success() && !output.contains("cutting off") && !output.contains("ERROR"),
        "{output}"
    );
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn every_accepted_order_is_shipped_though_each_server_restarts_under_load() -> io::Result<()> {
    let World { shop, suppliers: _suppliers, mut postgres, mut redis, mut queue, data } =
        World::start()?;
    let (ann, accepted, is_over) =
        (Visitor::new(&shop, "ann")?, Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let count = || accepted.lock().unwrap().len();
    let await_more_orders = || {
        let wanted = count() + 20;
        wait_until(|| Ok(count() >= wanted))
    };
    thread::scope(|scope| {
        let started = Instant::now();
        let (ann, accepted, is_over) = (&ann, &accepted, &is_over);
        for _ in 0..4 {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) && started.elapsed() < 2 * HANG_LIMIT {
                    match ann.order("teapot", 1).unwrap() {
                        (201, order) => {
                            _ = accepted.lock().unwrap().insert(order["id"].to_string())
                        }
                        (status, refusal) => assert!(status >= 500, "{refusal}"),
                    }
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        await_more_orders()?;
        // Orders go on without the cache and without the broker.
        redis.kill();
        await_more_orders()?;
        redis.start();
        queue.stop()?;
        await_more_orders()?;
        queue.start(data.path())?;
        await_more_orders()?;
        postgres.kill();
        postgres.start();
        await_more_orders()?;
        postgres.restart();
        await_more_orders()?;
        is_over.store(true, Ordering::Relaxed);
        io::Result::Ok(())
    })?;
    for id in accepted.lock().unwrap().iter() {
        let path = format!("/orders/{id}");
        wait_until(|| Ok(ann.ask("GET", &path, &Value::Null)?.1["status"] == "shipped"))?;
    }

    let mut news = ann.news()?;
    let (_, last) = ann.order("teapot", 1)?;
    // An order whose answer was lost may still be on its way.
    assert!((0..20).any(|_| next_json(&mut news)["id"] == last["id"]), "the news is back too");
    Ok(())
}
