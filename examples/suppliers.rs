//! The upstream service that `shop` asks for prices and stock, over framed TCP.
//!
//! ```text
//! $ cargo run --example suppliers -- 127.0.0.1:8090
//! ... framed TCP listening on 127.0.0.1:8090
//! ```

use std::time::Duration;

use plainsail::http::{Error, Result, Router};
use plainsail::{server::Server, time};

fn price(item: String) -> Result<i64> {
    log::info!(item; "pricing");
    match item.as_str() {
        "teapot" => Ok(1250),
        "samovar" => Ok(time::sleep(Duration::from_secs(60)).map(|()| 99_000)?),
        other => Err(Error::not_found(format!("we sell no {other:?}; try \"teapot\""))),
    }
}

fn main() -> std::io::Result<()> {
    let _log = plainsail::logging::init()?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8090".into());
    let api = Router::new().controller("/price", price).controller("/stock", |_: String| 40);
    plainsail::run(|| {
        let mut server = Server::default();
        server.framed(address, api)?;
        server.run()
    })
}
