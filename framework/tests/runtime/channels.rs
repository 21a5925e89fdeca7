//! Bounded channels.

use std::{io, thread};

use plainsail::sync::{RecvError, SendError, TryRecvError, TrySendError, channel};
use plainsail::{spawn, spawn_local};

use crate::{Counter, on_both, settle};

#[test]
fn a_full_channel_parks_its_sender_until_there_is_room() {
    on_both(|| {
        let (sender, receiver) = channel(2);
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
        sender.send(1)?;
        sender.send(2)?;
        assert_eq!(sender.try_send(3), Err(TrySendError::Full(3)));
        let third = spawn_local(move || sender.send(3))?;
        settle()?;
        assert_eq!((third.is_finished(), receiver.len()), (false, 2));
        assert!(receiver.iter().eq([1, 2, 3]));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Closed));
        Ok(())
    });
}

#[test]
fn closing_either_side_wakes_the_other() {
    on_both(|| {
        let (sender, receiver) = channel::<()>(1);
        let receiving = spawn_local(move || receiver.recv())?;
        settle()?;
        drop(sender);
        assert_eq!(receiving.join()?, Err(RecvError::Closed));

        let (sender, receiver) = channel(1);
        sender.send(1)?;
        let sending = spawn_local(move || sender.send(2))?;
        settle()?;
        drop(receiver);
        assert_eq!(sending.join()?, Err(SendError::Closed(2)));
        Ok(())
    });
}

#[test]
fn dropping_the_last_receiver_drops_what_is_waiting() {
    let dropped = Counter::default();
    let (sender, receiver) = channel(1);
    sender.send(dropped.add_on_drop()).unwrap();
    drop(receiver.clone());
    assert_eq!((dropped.get(), sender.is_closed()), (0, false));
    drop(receiver);
    assert_eq!((dropped.get(), sender.is_closed()), (1, true));
}

#[test]
fn threads_and_coroutines_share_a_channel_without_loss_or_reordering() {
    const EACH: usize = 3000;
    on_both(|| {
        let (sender, receiver) = channel(3);
        for producer in 0..4 {
            let sender = sender.clone();
            let produce = move || (0..EACH).for_each(|n| sender.send((producer, n)).unwrap());
            if producer < 2 { drop(thread::spawn(produce)) } else { drop(spawn(produce)?) }
        }
        drop(sender);
        let consume = move || receiver.iter().collect::<Vec<(usize, usize)>>();
        let (on_thread, on_coroutine) = (thread::spawn(consume.clone()), spawn(consume.clone())?);
        let shares =
            [consume(), on_coroutine.join()?, plainsail::blocking(|| on_thread.join().unwrap())?];
        for (share, producer) in shares.iter().flat_map(|share| (0..4).map(move |p| (share, p))) {
            assert!(share.iter().filter(|value| value.0 == producer).is_sorted());
        }
        let mut all = shares.concat();
        all.sort();
        assert!(all.into_iter().eq((0..4).flat_map(|p| (0..EACH).map(move |n| (p, n)))));
        io::Result::Ok(())
    });
}

#[test]
fn a_broadcast_reaches_every_subscriber_and_cuts_off_one_that_lags() {
    let news = plainsail::sync::Broadcast::new(2);
    let (keen, slow) = (news.subscribe(), news.subscribe());
    drop(news.subscribe());
    for (value, reached) in [(1, 2), (2, 2), (3, 1), (4, 1)] {
        assert_eq!((news.send(value), keen.recv()), (reached, Ok(value)));
    }
    assert_eq!(slow.iter().collect::<Vec<_>>(), [1, 2]);
    drop(news);
    assert_eq!(keen.recv(), Err(RecvError::Closed));
}
