//! Stress for lost wake-ups. In each test one wake is in flight at a time and nothing else could
//! rouse the thread, so a single loss is a hang. Seeded delays sweep the wake across the moment at
//! which its target falls asleep.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use fastrand::Rng;
use plainsail::sync::{RecvError, channel};
use plainsail::{spawn, time};

use crate::{on_both, socket_pair, spawn_afar, with_each_builder};

/// Seeds are tried until this has passed, so a loaded machine runs fewer rather than longer.
const EFFORT: Duration = Duration::from_millis(700);

fn seeds() -> impl Iterator<Item = u32> {
    let start = Instant::now();
    (1..).take_while(move |&seed| seed <= 100 || start.elapsed() < EFFORT)
}

fn dawdle(seed: u32) {
    let mut random = Rng::with_seed(seed.into());
    (0..random.u32(..2048) >> random.u32(..10)).for_each(|_| hint::spin_loop());
}

#[test]
fn a_wake_is_not_lost_while_the_business_thread_falls_asleep() {
    with_each_builder(|builder| {
        let runtime = builder.threads(1).build()?;
        let ((sender, receiver), seen) = (channel(1), Arc::new(AtomicU32::new(0)));
        let report = seen.clone();
        let receive = move || receiver.iter().for_each(|seed| report.store(seed, Ordering::SeqCst));
        runtime.handle().spawn(receive)?;
        for seed in seeds() {
            dawdle(seed);
            sender.send(seed)?;
            // Parking here would take longer than the window that the next wake aims at.
            while seen.load(Ordering::SeqCst) != seed {
                thread::yield_now();
            }
        }
        Ok(())
    });
}

#[test]
fn a_wake_is_not_lost_between_business_threads() {
    on_both(|| {
        let ((ping, pings), (pong, pongs)) = (channel::<u32>(1), channel(1));
        spawn_afar(move || {
            pings.iter().try_for_each(|seed| pong.send(seed).map(|()| dawdle(!seed)))
        })?;
        for seed in seeds() {
            ping.send(seed)?;
            dawdle(seed);
            assert_eq!(pongs.recv()?, seed);
        }
        Ok(())
    });
}

#[test]
fn readiness_is_not_lost_while_a_reader_on_either_thread_parks() {
    on_both(|| {
        let (mut near, far) = socket_pair()?;
        let far = Arc::new(far);
        let (theirs, mut reply) = (far.clone(), [0; 16]);
        let driver = thread::spawn(move || {
            seeds().try_for_each(|seed| {
                near.write_all(&[1])?;
                dawdle(seed);
                near.write_all(&[2])?;
                near.read_exact(&mut reply[..2]).map(|()| assert_eq!(reply[..2], [1, 2]))
            })
        });
        // This thread's reactor watches the socket, and then hands it to the other's.
        io::copy(&mut (&*far).take(100), &mut &*far)?;
        spawn_afar(move || io::copy(&mut &*theirs, &mut &*theirs))?.join()??;
        driver.join().unwrap()
    });
}

#[test]
fn a_timer_is_not_lost_while_the_timer_thread_falls_asleep() {
    on_both(|| {
        for seed in seeds() {
            let length = Duration::from_micros(Rng::with_seed(seed.into()).u64(..1500));
            let other = spawn_afar(move || time::sleep(length))?;
            dawdle(seed);
            time::sleep(length)?;
            other.join()??;
        }
        Ok(())
    });
}

#[test]
fn a_wake_is_not_lost_on_a_receiver_that_is_being_cancelled() {
    on_both(|| {
        let (sender, receiver) = channel(1);
        for seed in seeds() {
            let [near, far] = [receiver.clone(), receiver.clone()];
            let mut both = [spawn(move || near.recv())?, spawn_afar(move || far.recv())?];
            both.rotate_left(seed as usize % 2);
            let [doomed, patient] = both;
            dawdle(seed);
            doomed.cancel();
            sender.send(seed)?;
            match doomed.join()? {
                Ok(taken) => sender.send(taken)?,
                Err(error) => assert_ne!(error, RecvError::Closed),
            }
            assert_eq!(patient.join()?, Ok(seed));
        }
        Ok(())
    });
}
