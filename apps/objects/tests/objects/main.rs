//! The object store, through its real binary or, where a clock has to move, in this process.
//!
//! Tests with `mongodb` in their name need a `mongod`, in `$MONGOD` or on the `PATH`. They are ignored
//! unless asked for, and mostly wait, so run many at once:
//! `cargo test --workspace --test objects -- --ignored mongodb --test-threads 20`.

/// Makes three tests of each function of a [`Backing`](harness::Backing).
macro_rules! on_all_back_ends {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[test]
            fn $name() {
                super::$name(&crate::harness::Backing::Embedded);
            })*
        }
        mod mongodb {
            $(#[test]
            #[ignore = "needs mongod"]
            fn $name() {
                super::$name(&crate::harness::Backing::Mongo(crate::harness::Mongod::shared()));
            })*
        }
        mod mongodb_replica_set {
            $(#[test]
            #[ignore = "needs mongod"]
            fn $name() {
                crate::harness::Mongod::through_an_election(super::$name);
            })*
        }
    };
}

mod calls;
mod commands;
mod deletes;
mod expiry;
mod failures;
mod formats;
mod harness;
mod mongodb_late_writes;
mod mongodb_lost_replies;
mod mongodb_outages;
mod mongodb_spools;
mod refusals;
