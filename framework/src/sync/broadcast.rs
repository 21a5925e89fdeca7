//! One value for each of many receivers.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Receiver, Sender, channel};

/// Gives a copy of each value to every subscriber, in one order for all. Clones are the same
/// broadcast, and the receivers close when the last is dropped. No call here parks.
///
/// Sending never waits. A subscriber that falls `capacity` values behind is cut off instead: it
/// gets what it was sent until then, and then its receiver closes. So it never misses a value
/// without knowing.
///
/// ```
/// let news = plainsail::sync::Broadcast::new(16);
/// let (first, second) = (news.subscribe(), news.subscribe());
/// assert_eq!(news.send("land ahoy"), 2);
/// assert_eq!((first.recv(), second.recv()), (Ok("land ahoy"), Ok("land ahoy")));
/// ```
pub struct Broadcast<T> {
    subscribers: Arc<Mutex<Vec<Sender<T>>>>,
    capacity: usize,
}

impl<T: Clone> Broadcast<T> {
    /// # Panics
    /// If `capacity` is 0.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity > 0, "a subscriber needs room for at least one value");
        Broadcast { subscribers: Arc::default(), capacity }
    }

    /// A receiver of every value sent from now on. It works in [`select!`](crate::select).
    pub fn subscribe(&self) -> Receiver<T> {
        let (sender, receiver) = channel(self.capacity);
        let mut subscribers = self.subscribers.lock();
        // Without this, subscribers that come and go while nothing is sent would pile up.
        if subscribers.len() == subscribers.capacity() {
            subscribers.retain(|subscriber| !subscriber.is_closed());
            let left = subscribers.len();
            subscribers.reserve(left);
        }
        subscribers.push(sender);
        receiver
    }

    /// Returns how many subscribers got it. Cloning or dropping the value must not park.
    pub fn send(&self, value: T) -> usize {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| subscriber.try_send(value.clone()).is_ok());
        subscribers.len()
    }
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Broadcast { subscribers: self.subscribers.clone(), capacity: self.capacity }
    }
}

impl<T> fmt::Debug for Broadcast<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Broadcast")
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
