//! Users, their sessions, and the middleware that lets them in.

use std::time::Duration;

use plainsail::blocking;
use plainsail::http::{Error, IntoResponse, Next, Request, Response, Result, Router, StatusCode};
use plainsail_postgres::Postgres;

use crate::Shop;

#[derive(Clone)]
pub struct User(pub String);

#[derive(serde::Deserialize)]
struct Login {
    name: String,
    password: String,
}

pub fn routes() -> Router {
    let routes = Router::new().post("/users", sign_up).post("/login", log_in);
    routes.max_body_bytes(1024).rate_limit(10, Duration::from_secs(60))
}

fn sign_up(request: &mut Request) -> Result<StatusCode> {
    let Login { name, password } = request.json()?;
    let hash = blocking(|| bcrypt::hash(password, bcrypt::DEFAULT_COST))??;
    let insert = "insert into users values ($1, $2) on conflict do nothing";
    match request.state::<Shop>().db.execute(insert, &[&name, &hash])? {
        0 => Err(Error::conflict(format!("the name {name:?} is taken"))),
        _ => Ok(StatusCode::CREATED),
    }
}

fn log_in(request: &mut Request) -> Result<Response> {
    let (Login { name, password }, Shop { db, .. }) = (request.json()?, request.state());
    let refusal = || Error::unauthorized("the name or the password is wrong");
    let user = db.query_opt("select hash from users where name = $1", &[&name])?;
    let hash: String = user.ok_or_else(refusal)?.get(0);
    blocking(|| bcrypt::verify(password, &hash))??.then_some(()).ok_or_else(refusal)?;
    let insert = "insert into sessions (name) values ($1) returning token";
    let token: String = db.query_one(insert, &[&name])?.get(0);
    Ok(().into_response().with_cookie(("session", token)))
}

pub fn require(request: &mut Request, next: Next) -> Result<Response> {
    let find = "select name from sessions where token = $1 and expires > now()";
    let token = request.cookie("session").filter(|token| !token.contains('\0'));
    let session = request.state::<Shop>().db.query_opt(find, &[&token])?;
    let name: String = session.ok_or_else(|| Error::unauthorized("log in first"))?.get(0);
    request.insert(User(name.clone()));
    Ok(plainsail::logging::with_field("user", name, || next.run(request)))
}

pub fn expire(db: &Postgres) -> Result<()> {
    Ok(db.batch("delete from sessions where expires < now()")?)
}
