//! How `?` finds the answer that a program has chosen for an error type of its own.
//!
//! `?` takes every std error, so Rust allows no second `From` for one of them, and the one conversion
//! cannot call a trait that only some of them have. It looks the type up in a list that the linker gathers.

use std::any;
use std::error::Error as StdError;
use std::iter::FusedIterator;
use std::marker::PhantomData;

#[doc(hidden)]
pub use inventory::submit;

use super::{Error, IntoResponse};

/// Gives an error type of your own its answers, for the whole program. It stands in for
/// `impl From<YourError> for http::Error`, which Rust does not allow for a `std::error::Error`.
///
/// The answers hold wherever `?` or `Error::from` meets the type, also in a box or as another error's
/// source. The type becomes [`IntoResponse`] too, so `Result<T, YourError>` gives the same. `None` leaves
/// the answer to the error's sources, and so usually gives a 500. Write it once, beside the type.
///
/// ```
/// # #![forbid(unsafe_code)]
/// use plainsail::http::{Error, Result};
///
/// #[derive(Debug, thiserror::Error)]
/// enum ShopError {
///     #[error("only {0} are left")]
///     SoldOut(u32),
///     #[error("the stock is unknown")]
///     Stock(#[from] std::io::Error),
/// }
///
/// plainsail::answer_error!(|error: &ShopError| match error {
///     ShopError::SoldOut(left) => Some(Error::conflict(error.to_string()).with("left", *left)),
///     ShopError::Stock(_) => None,
/// });
///
/// fn buy(count: u32) -> Result<()> {
///     Err(ShopError::SoldOut(count - 1))?
/// }
///
/// fn main() {
///     assert_eq!(buy(4).unwrap_err().to_string(), "409 conflict: only 3 are left");
/// }
/// ```
#[macro_export]
macro_rules! answer_error {
    (|$error:tt: &$kind:ty| $answer:expr $(,)?) => {
        $crate::http::own_errors::submit! {
            $crate::http::own_errors::Answers(|cause| {
                let answer: fn(&$kind) -> ::core::option::Option<$crate::http::Error> =
                    |$error| $answer;
                cause.downcast_ref().map(answer)
            })
        }

        impl $crate::http::IntoResponse for $kind {
            fn into_response(self) -> $crate::http::Response {
                $crate::http::IntoResponse::into_response($crate::http::Error::from(self))
            }
        }
    };
}

/// Gives `None` for an error of another type.
#[derive(Debug)]
pub struct Answers(pub fn(&(dyn StdError + 'static)) -> Option<Option<Error>>);

inventory::collect!(Answers);

/// `None` if the type of `error` has no `answer_error!`.
pub(super) fn chosen_for(error: &(dyn StdError + 'static)) -> Option<Option<Error>> {
    inventory::iter::<Answers>().find_map(|Answers(answer)| answer(error))
}

/// The name of `E`, if the program has written an `IntoResponse` for it, which `?` cannot call.
pub(super) fn with_unreachable_answer<E>(error: &(dyn StdError + 'static)) -> Option<&'static str> {
    const ANSWERED_BY_US: [&str; 5] = ["&", "alloc::", "std::", "serde_json::", "plainsail"];
    let name = any::type_name::<E>();
    let is_ours = || ANSWERED_BY_US.iter().any(|start| name.starts_with(start));
    (is_into_response::<E>() && !is_ours() && chosen_for(error).is_none()).then_some(name)
}

/// Rust cannot ask this of a type parameter, but `fuse` leaves a `FusedIterator` as it is. A wrong
/// answer would cost only a hint in the log.
fn is_into_response<E>() -> bool {
    /// It ends, and then goes on.
    struct Probe<E> {
        has_ended: bool,
        kind: PhantomData<E>,
    }

    impl<E> Iterator for Probe<E> {
        type Item = ();

        fn next(&mut self) -> Option<()> {
            std::mem::replace(&mut self.has_ended, true).then_some(())
        }
    }

    impl<E: IntoResponse> FusedIterator for Probe<E> {}

    let mut probe = Probe::<E> { has_ended: false, kind: PhantomData }.fuse();
    probe.next().is_none() && probe.next().is_some()
}
