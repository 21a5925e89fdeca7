//! A value that clones can share until it changes. An `Arc` alone would do, but `make_mut` takes an
//! atomic operation each time, which for a lane is 2% of a message's cost.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

#[derive(Clone)]
pub enum Shareable<T> {
    Own(Box<T>),
    Shared(Arc<T>),
}

impl<T: Default> Default for Shareable<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T> From<T> for Shareable<T> {
    fn from(value: T) -> Self {
        Shareable::Own(Box::new(value))
    }
}

impl<T: Default> Shareable<T> {
    /// Makes clones cheap, until the next change.
    pub fn share(&mut self) {
        if let Shareable::Own(value) = self {
            *self = Shareable::Shared(Arc::new(std::mem::take(value)));
        }
    }
}

impl<T> Deref for Shareable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Shareable::Own(value) => value,
            Shareable::Shared(value) => value,
        }
    }
}

impl<T: Clone> DerefMut for Shareable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        if let Shareable::Shared(value) = self {
            *self = T::clone(value).into();
        }
        match self {
            Shareable::Own(value) => value,
            Shareable::Shared(_) => unreachable!("it has just been copied"),
        }
    }
}
