use plainsail::sim;

use super::*;

const HOME: [u8; 4] = [10, 0, 0, 1];
const ABROAD: [u8; 4] = [10, 0, 0, 2];

/// Each user's password is `secret`, and is known only by its hash, as after a restart.
fn logins(names: &[&str]) -> Logins {
    let users = Users::default();
    for name in names {
        let password = PasswordHash::slow("secret", 4).unwrap();
        let password = serde_json::from_value(serde_json::json!(password)).unwrap();
        users.insert(User { name: (*name).into(), password, ..User::default() });
    }
    Logins::new(users, 4)
}

/// The denial, if any, and how long the answer took.
fn try_as(
    logins: &Logins,
    name: &str,
    password: &str,
    peer: [u8; 4],
) -> (Option<Denial>, Duration) {
    let (name, password) = (name.as_bytes(), password.as_bytes());
    let attempt = Attempt { name, password, peer: Some(peer.into()), is_local: peer[0] == 127 };
    let start = time::now();
    (logins.log_in(&attempt).err(), time::now() - start)
}

#[test]
fn every_denial_takes_the_same_time() {
    sim::check(0..2, || {
        let logins = logins(&["guest", "shop"]);
        for (name, password, expected) in [
            ("shop", "wrong", Denial::WrongPassword),
            ("shop", "wrong", Denial::WrongPassword),
            ("nobody", "secret", Denial::NoSuchUser),
            ("guest", "secret", Denial::NotLocal),
        ] {
            let (denial, took) = try_as(&logins, name, password, ABROAD);
            assert_eq!(denial, Some(expected));
            assert!(took >= REFUSAL_DELAY && took < REFUSAL_DELAY + GUESS_INTERVAL, "{took:?}");
        }
        assert_eq!(try_as(&logins, "guest", "secret", [127, 0, 0, 1]).0, None);
        std::io::Result::Ok(())
    });
}

#[test]
fn a_flood_of_guesses_is_slow_and_keeps_nobody_else_waiting() {
    sim::check(0..2, || {
        let logins = &logins(&["shop", "till", "office"]);
        assert_eq!(try_as(logins, "till", "secret", ABROAD).0, None);
        plainsail::scope(|scope| {
            let mut guessers = Vec::new();
            for (guess, name) in (0..3000).zip(["shop", "till"].into_iter().cycle()) {
                let work = move || try_as(logins, name, &format!("guess {guess}"), ABROAD).0;
                guessers.push(scope.spawn_local(work)?);
            }
            time::sleep(Duration::from_millis(100))?;
            for (name, peer) in [("shop", HOME), ("till", HOME), ("office", ABROAD)] {
                let (denial, took) = try_as(logins, name, "secret", peer);
                assert!(denial.is_none() && took < GUESS_INTERVAL, "{name}: {denial:?}, {took:?}");
            }
            // Where the user shares the guesser's address, hanging up early tells the guesser nothing.
            let (denial, took) = try_as(logins, "till", "secret", ABROAD);
            assert!(denial.is_none() && (GUESS_INTERVAL..GUESS_INTERVAL * 2).contains(&took));
            // A right guess from there gets no quicker answer than a wrong one.
            assert!(try_as(logins, "shop", "secret", ABROAD).1 >= REFUSAL_DELAY);
            let denials = guessers.into_iter().map(|guesser| guesser.join().unwrap());
            let checked = denials.filter(|denial| *denial == Some(Denial::WrongPassword)).count();
            assert!((700..=810).contains(&checked), "{checked} guesses in {WAIT_MAX:?}");
            std::io::Result::Ok(())
        })?;
        assert_eq!(try_as(logins, "shop", "secret", ABROAD).0, None);
        std::io::Result::Ok(())
    });
}

#[test]
fn a_login_that_waited_meets_the_password_as_it_is_now() {
    sim::check(0..2, || {
        let logins = &logins(&["shop"]);
        plainsail::scope(|scope| {
            scope.spawn_local(|| try_as(logins, "shop", "wrong", HOME))?;
            time::sleep(GUESS_INTERVAL / 4)?;
            let waiting = scope.spawn_local(|| try_as(logins, "shop", "secret", HOME).0)?;
            time::sleep(GUESS_INTERVAL / 4)?;
            let password = logins.hash("changed")?;
            logins.users.insert(User { name: "shop".into(), password, ..User::default() });
            assert_eq!(waiting.join()?, Some(Denial::WrongPassword));
            std::io::Result::Ok(())
        })
    });
}

#[test]
fn a_client_that_tries_again_gets_past_a_guesser_at_its_own_address() {
    sim::check(0..2, || {
        let logins = &logins(&["shop"]);
        // Known, so that the guesses need no hashes, and not yet from that address.
        assert_eq!(try_as(logins, "shop", "secret", HOME).0, None);
        plainsail::scope(|scope| {
            for guess in 0..1100 {
                scope.spawn_local(move || {
                    try_as(logins, "shop", &format!("guess {guess}"), ABROAD)
                })?;
            }
            time::sleep(GUESS_INTERVAL / 4)?;
            assert_eq!(try_as(logins, "shop", "secret", ABROAD).0, Some(Denial::Busy));
            let (denial, took) = try_as(logins, "shop", "secret", ABROAD);
            assert!(denial.is_none() && took < GUESS_INTERVAL, "{denial:?}, {took:?}");
            std::io::Result::Ok(())
        })
    });
}
