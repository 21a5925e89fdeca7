//! openraft's runtime on coroutines. A task is a coroutine, so it runs in the simulator, and a future
//! may park as long as nothing else in its task has to go on meanwhile.

use std::io;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::{Duration, Instant};

use openraft::rt::{self, OptionalSend};
use plainsail::future::{self, Sleep, Task, Timeout};
use plainsail::{WaitError, block_on, time};

#[derive(Debug)]
pub struct Coroutines;

/// A reading of the framework's clock, which may be simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Instant);

type Spawned<T> =
    futures_util::future::Either<Task<Option<T>>, std::future::Ready<io::Result<Option<T>>>>;
type Flatten<T> = fn(io::Result<Option<T>>) -> io::Result<T>;

impl rt::AsyncRuntime for Coroutines {
    type JoinError = io::Error;
    type JoinHandle<T: OptionalSend + 'static> = futures_util::future::Map<Spawned<T>, Flatten<T>>;
    type Sleep = Sleep;
    type Instant = Moment;
    type TimeoutError = WaitError;
    type Timeout<R, F: Future<Output = R> + OptionalSend> = Timeout<F>;
    type ThreadLocalRng = rand::rngs::Xoshiro256PlusPlus;
    type Mpsc = Coroutines;
    type Watch = Coroutines;
    type Oneshot = Coroutines;
    type Mutex<T: OptionalSend + 'static> = super::channels::Lock<T>;

    fn spawn<F>(work: F) -> Self::JoinHandle<F::Output>
    where
        F: Future<Output: OptionalSend + 'static> + OptionalSend + 'static,
    {
        use futures_util::FutureExt;
        let spawned = match future::spawn_local(move || block_on(work).ok()) {
            Ok(mut task) => {
                task.detach();
                Spawned::Left(task)
            }
            Err(error) => Spawned::Right(std::future::ready(Err(error))),
        };
        spawned.map(|ended| ended?.ok_or_else(|| WaitError::Cancelled.into()))
    }

    fn sleep(duration: Duration) -> Sleep {
        future::sleep(duration)
    }

    fn sleep_until(moment: Moment) -> Sleep {
        future::sleep_until(moment.0)
    }

    fn timeout<R, F: Future<Output = R> + OptionalSend>(limit: Duration, work: F) -> Timeout<F> {
        future::timeout(limit, work)
    }

    fn timeout_at<R, F: Future<Output = R> + OptionalSend>(limit: Moment, work: F) -> Timeout<F> {
        future::timeout_at(limit.0, work)
    }

    fn is_panic(error: &io::Error) -> bool {
        WaitError::of(error).is_none()
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        rand::SeedableRng::seed_from_u64(plainsail::random::u64())
    }

    fn new(_threads: usize) -> Self {
        Coroutines
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, work: F) -> T {
        plainsail::shield(|| block_on(work)).expect("a shielded wait does not fail")
    }
}

impl rt::Instant for Moment {
    fn now() -> Moment {
        Moment(time::now())
    }

    fn checked_add(&self, duration: Duration) -> Option<Moment> {
        self.0.checked_add(duration).map(Moment)
    }

    fn checked_sub(&self, duration: Duration) -> Option<Moment> {
        self.0.checked_sub(duration).map(Moment)
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0 + duration)
    }
}

impl Sub<Duration> for Moment {
    type Output = Moment;

    fn sub(self, duration: Duration) -> Moment {
        Moment(self.0 - duration)
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        self.0 - earlier.0
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl SubAssign<Duration> for Moment {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}
