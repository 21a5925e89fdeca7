//! A user's orders.

use std::time::Duration;

use plainsail::http::{Error, Json, Request, Response, Result, Router, StatusCode};
use plainsail::{rpc::CallError, select, server::StopSignal, sync::Broadcast, time};
use plainsail_postgres::{Event, Postgres, Row};
use plainsail_redis::TypedCommands;

use crate::{Shop, login::User, shipping};

const CACHE_TIME_MAX: Duration = Duration::from_millis(50);

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Order {
    id: i64,
    owner: String,
    item: String,
    count: i32,
    cents: i64,
    status: String,
}

#[derive(serde::Deserialize)]
struct Wish {
    item: String,
    count: std::num::NonZeroU16,
}

pub fn routes() -> Router {
    let no_such_item = |error: &CallError| error.refusal().filter(|it| it.status() == 404).cloned();
    let routes = Router::new().post("/", place).get("/", list).get("/{id}", show);
    routes.get("/news", news).map_error(no_such_item)
}

fn order(row: &Row) -> Order {
    row.get::<_, plainsail_postgres::Json<Order>>(0).0
}

fn place(request: &mut Request) -> Result<(StatusCode, Json<Order>)> {
    let Wish { item, count } = request.json()?;
    let (User(owner), shop) = (request.get()?, request.state::<Shop>());
    let count = i32::from(count.get());
    let (price, stock) = time::timeout(Duration::from_secs(1), || {
        plainsail::scope(|scope| -> Result<(i64, i32)> {
            let stock = scope.spawn(|| shop.suppliers.call("/stock", &item))?;
            Ok((price(shop, &item)?, stock.join()??))
        })
    })?;
    if stock < count {
        return Err(Error::conflict(format!("only {stock} are left")));
    }
    let cents = price * i64::from(count);
    // The order and its place in the outbox are stored together or not at all.
    shop.db.transaction(|tx| {
        let insert = "insert into orders (owner, item, count, cents) values ($1, $2, $3, $4)
                      returning to_json(orders)";
        let order = order(&tx.query_one(insert, &[owner, &item, &count, &cents])?);
        tx.execute("insert into outbox values ($1)", &[&order.id])?;
        Ok((StatusCode::CREATED, Json(order)))
    })
}

/// A cache that is down or slow counts as a miss.
fn price(shop: &Shop, item: &str) -> Result<i64> {
    let key = format!("price:{item}");
    let cached = time::timeout(CACHE_TIME_MAX, || shop.cache.connection()?.get_int(&key));
    if let Ok(Some(cents)) = cached {
        return Ok(cents as i64);
    }
    let cents = shop.suppliers.call("/price", &item)?;
    let _ = time::timeout(CACHE_TIME_MAX, || shop.cache.connection()?.set_ex(&key, cents, 60));
    Ok(cents)
}

fn list(request: &mut Request) -> Result<Json<Vec<Order>>> {
    let User(owner) = request.get()?;
    let find = "select to_json(orders) from orders where owner = $1 order by id desc limit 100";
    let rows = request.state::<Shop>().db.query(find, &[owner])?;
    Ok(Json(rows.iter().map(order).collect()))
}

fn show(request: &mut Request) -> Result<Json<Order>> {
    let (User(owner), id) = (request.get()?, request.parse_param::<i64>("id")?);
    let find = "select to_json(orders) from orders where owner = $1 and id = $2";
    let row = request.state::<Shop>().db.query_opt(find, &[owner, &id])?;
    Ok(Json(order(&row.ok_or_else(|| Error::not_found(format!("you have no order {id}")))?)))
}

/// Sends the user's orders as they are shipped.
fn news(request: &mut Request) -> Result<Response> {
    let User(owner) = request.get().cloned()?;
    let shipped = request.state::<Shop>().shipped.subscribe();
    Ok(request.websocket(move |socket| {
        loop {
            select! {
                recv(socket) -> message => drop(message?),
                recv(shipped) -> order => match order? {
                    order if order.owner == owner => socket.send(serde_json::to_string(&order)?)?,
                    _ => {}
                },
            }?;
        }
    }))
}

/// The news goes through PostgreSQL, so that it reaches the users of every copy of this service.
pub fn spread_news(db: &Postgres, shipped: &Broadcast<Order>, stop: &StopSignal) -> Result<()> {
    let mut listener = db.listen(&["shipped"])?;
    while let Some(event) = stop.until(|| listener.recv())? {
        if let Event::Notification(news) = event {
            shipped.send(serde_json::from_str(news.payload())?);
        }
    }
    Ok(())
}

impl shipping::Books for Postgres {
    fn unsent(&self) -> Result<Vec<i64>> {
        let rows = self.query("select id from outbox order by id limit 500", &[])?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    fn mark_sent(&self, ids: &[i64]) -> Result<()> {
        Ok(self.execute("delete from outbox where id = any($1)", &[&ids]).map(drop)?)
    }

    fn ship(&self, id: i64) -> Result<()> {
        let update = "update orders set status = 'shipped' where id = $1 and status = 'placed'
                      returning pg_notify('shipped', to_json(orders)::text)";
        Ok(self.execute(update, &[&id]).map(drop)?)
    }
}
