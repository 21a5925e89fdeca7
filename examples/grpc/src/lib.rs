//! The service of `tally.proto`. `main.rs` serves it and calls it.

use plainsail::grpc::{Call, Code, Inputs, Result, Sender, Status};
use plainsail::http::Router;
use plainsail::time;

#[allow(missing_docs)]
mod protos {
    plainsail::include_protos!();
}

pub use protos::tally::{Counting, Number, Tally, TallyClient};

impl From<i64> for Number {
    fn from(value: i64) -> Number {
        Number { value, note: Vec::new() }
    }
}

fn add(first: i64, second: i64) -> Result<i64, Status> {
    let overflow = || Status::new(Code::OutOfRange, format!("{first} + {second} ≠ any int64"));
    first.checked_add(second).ok_or_else(overflow)
}

fn double(call: &Call, number: Number) -> Result<Number> {
    if let Some(receipt) = call.metadata("receipt-bin") {
        call.add_trailer("receipt-bin", receipt)?;
    }
    Ok(Number { value: add(number.value, number.value)?, ..number })
}

fn count(_: &Call, counting: Counting, numbers: &mut Sender<Number>) -> Result<()> {
    let pause = counting.pause.unwrap_or_default().try_into();
    let pause = pause.map_err(|_| Status::new(Code::InvalidArgument, "the pause is negative"))?;
    for value in 1..=counting.last {
        time::sleep(pause)?;
        numbers.send(&value.into())?;
    }
    Ok(())
}

fn sum(_: &Call, numbers: Inputs<Number>) -> Result<Number> {
    let mut total = 0;
    for number in numbers {
        total = add(total, number?.value)?;
    }
    Ok(total.into())
}

fn accumulate(_: &Call, numbers: Inputs<Number>, totals: &mut Sender<Number>) -> Result<()> {
    let mut total = 0;
    for number in numbers {
        total = add(total, number?.value)?;
        totals.send(&total.into())?;
    }
    Ok(())
}

/// The service, with health and reflection, beside a plain route.
pub fn router() -> Router {
    Router::new()
        .grpc(Tally::default().double(double).count(count).sum(sum).accumulate(accumulate))
        .grpc_health(|_| true)
        .grpc_reflection()
        .post("/echo", |request| request.bytes())
}
