//! Values that belong to a coroutine and its children.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A value that code can read without being passed it, such as a request's user. It follows its
/// coroutine across waits, and children and blocking jobs inherit it. No call here parks.
///
/// ```
/// static TENANT: plainsail::Local<&str> = plainsail::Local::new();
///
/// # plainsail::run(|| {
/// let child = TENANT.scope("acme", || plainsail::spawn(|| TENANT.get()))?;
/// assert_eq!((child.join()?, TENANT.get()), (Some("acme"), None));
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
pub struct Local<T> {
    /// A local is known by its address. A cell has a size, and keeps the compiler from merging two.
    _identity: AtomicBool,
    value: PhantomData<fn(T) -> T>,
}

impl<T: Send + Sync + 'static> Local<T> {
    /// For a `static`.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Local { _identity: AtomicBool::new(false), value: PhantomData }
    }

    /// Runs `body` with this local set to `value`.
    pub fn scope<R>(&'static self, value: T, body: impl FnOnce() -> R) -> R {
        let binding = Binding { local: self.address(), outer: Values::current(), value };
        Values(Some(Arc::new(binding))).apply_to(body)
    }

    /// Lends the value of the innermost [`scope`](Self::scope) to `read`.
    pub fn with<R>(&'static self, read: impl FnOnce(Option<&T>) -> R) -> R {
        let values = Values::current();
        let mut bindings =
            std::iter::successors(values.0.as_deref(), |inner| inner.outer.0.as_deref());
        let binding = bindings.find(|binding| binding.local == self.address());
        read(binding.and_then(|binding| binding.value.downcast_ref()))
    }

    /// A copy of the value of the innermost [`scope`](Self::scope).
    pub fn get(&'static self) -> Option<T>
    where
        T: Clone,
    {
        self.with(|value| value.cloned())
    }

    fn address(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<T> fmt::Debug for Local<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Local").finish_non_exhaustive()
    }
}

struct Binding<T: ?Sized> {
    local: usize,
    outer: Values,
    value: T,
}

/// Every local that is set, innermost first.
#[derive(Clone, Default)]
pub(super) struct Values(Option<Arc<Binding<dyn Any + Send + Sync>>>);

thread_local! {
    /// It is empty when a thread ends. Without a destructor it is quicker to reach.
    static VALUES: Cell<ManuallyDrop<Values>> = const { Cell::new(ManuallyDrop::new(Values(None))) };
}

impl Values {
    #[inline]
    pub fn take() -> Values {
        Values(None).install()
    }

    /// Returns those that it replaces.
    #[inline]
    pub fn install(self) -> Values {
        ManuallyDrop::into_inner(VALUES.replace(ManuallyDrop::new(self)))
    }

    #[inline]
    pub fn current() -> Values {
        let values = Values::take();
        values.clone().install();
        values
    }

    #[inline]
    pub fn apply_to<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Values);
        impl Drop for Restore {
            fn drop(&mut self) {
                std::mem::take(&mut self.0).install();
            }
        }

        let _restore = Restore(self.install());
        body()
    }
}

impl<T: ?Sized> Drop for Binding<T> {
    /// In a loop, as a line of children that each set a local can be longer than a stack is deep.
    fn drop(&mut self) {
        while let Some(mut outer) = self.outer.0.take() {
            self.outer.0 = Arc::get_mut(&mut outer).and_then(|unshared| unshared.outer.0.take());
        }
    }
}
