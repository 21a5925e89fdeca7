//! From an error to its answer.

use std::io;
use std::num::ParseIntError;

use plainsail::http::{Error, IntoResponse, Json, Request, Response, Result, Router, StatusCode};
use plainsail::server::Limits;
use plainsail::{WaitError, time};

use crate::wire::{Wire, get, post, post_with};
use crate::{SECOND, Site, ask, on_loopback, routes, simulated};

#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("sold out")]
    SoldOut,
    #[error("the stock is unknown")]
    Stock(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] Error),
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        match self {
            ShopError::SoldOut => (StatusCode::CONFLICT, "sold out").into_response(),
            other => Error::from(other).into_response(),
        }
    }
}

#[test]
fn an_error_answers_in_its_own_way_and_never_as_a_success() {
    let sell = |(): ()| Err::<u8, _>(ShopError::SoldOut);
    let late = || ShopError::from(io::Error::from(WaitError::TimedOut));
    let router = Router::new()
        .controller("/controller", sell)
        .post("/handler", move |_| sell(()).map(Json))
        .post("/created", move |_| (StatusCode::CREATED, sell(()).map(Json)))
        .post("/status", |_| Error::conflict("").into_response().with_status(StatusCode::CREATED))
        .post("/late", move |_| Err::<(), _>(late()))
        .post("/text", |_| Err::<(), _>("a secret"))
        .post("/boxed", move |_| -> Result<()> {
            Ok(Err::<(), Box<dyn std::error::Error + Send + Sync>>(late().into())?)
        })
        .post("/local-box", move |_| Err::<(), Box<dyn std::error::Error>>(late().into()));
    for path in ["/controller", "/handler", "/created", "/status"] {
        assert_eq!(ask(&router, "POST", path, &[]).status, 409, "{path}");
    }
    for path in ["/late", "/boxed", "/local-box"] {
        assert_eq!(ask(&router, "POST", path, &[]).status, 504, "{path}");
    }
    let reply = ask(&router, "POST", "/text", &[]);
    assert!(reply.status == 500 && !reply.body.contains("secret"), "{reply:?}");
}

#[test]
fn a_refusal_keeps_its_status_through_the_error_types_that_handlers_use() {
    type Boxed<T> = Result<T, Box<dyn std::error::Error>>;
    struct Plain;
    impl From<Plain> for Error {
        fn from(Plain: Plain) -> Error {
            Error::bad_request("plain")
        }
    }
    fn number(request: &mut Request<'_>) -> Boxed<u8> {
        Ok(request.json()?)
    }
    fn in_enum(request: &mut Request<'_>) -> Result<u8, ShopError> {
        Ok(request.json()?)
    }

    let router = Router::new()
        .post("/box", |request| number(request).map(Json))
        .post("/unboxed", |request| number(request).map(Json).map_err(Error::from_local))
        .post("/enum", |request| in_enum(request).map(Json))
        .post("/through-enum", |request| -> Result<_> { Ok(Json(in_enum(request)?)) })
        .post("/io", |request| -> io::Result<Json<u8>> { Ok(Json(request.json()?)) })
        .post("/from", |_| -> Result<()> { Err(Plain)? });
    for path in ["/box", "/unboxed", "/enum", "/through-enum", "/io", "/from"] {
        assert_eq!(ask(&router, "POST", path, &[]).status, 400, "{path}");
    }
}

#[derive(Debug, thiserror::Error)]
enum TillError {
    #[error("{0} cents are missing")]
    Short(u32),
    #[error("the drawer is stuck")]
    Drawer(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] Error),
}

plainsail::answer_error!(|error: &TillError| match error {
    TillError::Short(cents) => Some(Error::conflict(error.to_string()).with("cents", *cents)),
    _ => None,
});

#[test]
fn a_type_of_the_programs_own_keeps_its_answer_however_it_leaves_the_handler() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot check out")]
    struct Checkout(#[from] TillError);
    type Boxed = Box<dyn std::error::Error>;

    let pay = |(): ()| Err::<(), _>(TillError::Short(5));
    let router = Router::new()
        .controller("/controller", pay)
        .post("/returned", move |_| pay(()))
        .post("/question-mark", move |_| -> Result<()> { Ok(pay(())?) })
        .post("/source", move |_| -> Result<()> { Ok(pay(()).map_err(Checkout)?) })
        .post("/io", move |_| pay(()).map_err(io::Error::other))
        .post("/box", move |_| pay(()).map_err(Boxed::from));
    for path in ["/controller", "/returned", "/question-mark", "/source", "/io", "/box"] {
        let reply = ask(&router, "POST", path, &[]);
        let body = r#"{"error":{"code":"conflict","message":"5 cents are missing","cents":5}}"#;
        assert_eq!((reply.status, &*reply.body), (409, body), "{path}");
    }

    let status = |error: TillError| Error::from(error).status();
    assert_eq!(status(io::Error::other("jam").into()), 500);
    assert_eq!(status(io::Error::from(WaitError::TimedOut).into()), 504);
    assert_eq!(status(Error::not_found("").into()), 404);
}

#[test]
fn a_wait_that_was_cut_short_shows_through_a_transparent_variant() {
    #[derive(Debug, thiserror::Error)]
    enum Hidden {
        #[error(transparent)]
        Io(io::Error),
        #[error(transparent)]
        Wait(WaitError),
    }
    for (wait, status) in [(WaitError::TimedOut, 504), (WaitError::Cancelled, 503)] {
        assert_eq!(Error::from(Hidden::Wait(wait)).status(), status);
        assert_eq!(Error::from(Hidden::Io(wait.into())).status(), status);
        assert_eq!(Error::internal(wait).status(), 500);
    }
}

#[test]
fn the_log_says_when_a_question_mark_has_passed_over_a_types_own_answer() {
    let logged = Error::from(ShopError::SoldOut).to_string();
    assert!(logged.contains("errors::ShopError; write `plainsail::answer_error!`"), "{logged}");
    let jam = || io::Error::other("jam");
    let unanswered = "jam".parse::<u8>().unwrap_err();
    for error in [TillError::Drawer(jam()).into(), jam().into(), "jam".into(), unanswered.into()] {
        let logged = Error::to_string(&error);
        assert!(!logged.contains("answer_error"), "{logged}");
    }
}

#[test]
fn a_router_maps_the_errors_that_a_question_mark_met() {
    let parse = |request: &mut Request<'_>| -> Result<String> {
        let number = request.query_param("n").unwrap_or_default().parse::<u8>();
        Ok(number.map_err(|error| ShopError::Stock(io::Error::other(error)))?.to_string())
    };
    let mapped = Router::new().get("/mapped", parse).map_error(|error: &ParseIntError| {
        error.to_string().contains("large").then_some(StatusCode::UNPROCESSABLE_ENTITY)
    });
    let router = Router::new().get("/plain", parse).merge(mapped);
    let status = |path| ask(&router, "GET", path, &[]).status;
    assert_eq!(
        ["/mapped?n=1", "/mapped?n=999", "/mapped?n=x", "/plain?n=999"].map(status),
        [200, 422, 500, 500]
    );
    assert!(Error::from(ShopError::SoldOut).cause::<ShopError>().is_some());
}

fn marked(router: Router) -> Router {
    router.wrap(|request, next| next.run(request).with_header("seen", "yes"))
}

#[test]
fn middleware_sees_panics_and_the_refusals_of_bodies() {
    on_loopback(|| {
        let inner =
            Router::new().get("/inner", |_| ()).wrap(|_, _| -> Response { panic!("inner") });
        let router = routes()
            .get("/panic", |_| -> Response { panic!("handler") })
            .post("/hides", |request| request.bytes().map_err(|_| StatusCode::BAD_GATEWAY))
            .merge(inner);
        let site =
            Site::limited(marked(router), Limits { max_body_bytes: 2, ..Limits::default() })?;
        let chunked = |path| post_with(path, "Transfer-Encoding: chunked", "3\r\nabc\r\n0\r\n\r\n");
        for (request, status) in [
            (get("/panic"), 500),
            (get("/inner"), 500),
            (post("/ignore", "abc"), 413),
            (chunked("/echo"), 413),
            (chunked("/hides"), 413),
            (chunked("/echo").replace('3', "x"), 400),
        ] {
            let reply = Wire::to(site.http)?.ask(&request)?;
            assert_eq!((reply.status, reply.header("seen")), (status, Some("yes")), "{request}");
        }
        let reply = Wire::to(site.framed)?.call("/double", 100.into())?;
        assert_eq!((&reply["status"], &reply["head"]["seen"]), (&413.into(), &"yes".into()));
        Ok(())
    });
}

#[test]
fn a_late_fault_of_the_body_replaces_the_handlers_error_within_the_middleware() {
    simulated(|| {
        let hides =
            |request: &mut Request<'_>| request.bytes().map_err(|_| StatusCode::BAD_GATEWAY);
        let site = Site::start(marked(Router::new().post("/", hides)))?;
        let mut wire = Wire::to(site.http)?;
        wire.send(post_with("/", "Transfer-Encoding: chunked", "1\r\na\r\n"))?;
        time::sleep(SECOND)?;
        let reply = wire.ask("x\r\n")?;
        assert_eq!((reply.status, reply.header("seen")), (400, Some("yes")));
        Ok(())
    });
}
