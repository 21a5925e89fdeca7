//! The object store, through its real binary or, where a clock has to move, in this process.
//!
//! Tests with `mongodb` in their name start a `mongod` of their own, from `$MONGOD` or the `PATH`. They
//! are ignored unless asked for: `cargo test --workspace --test objects -- --ignored mongodb`.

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
                super::$name(&crate::harness::Backing::Mongo(crate::harness::Mongod::start()));
            })*
        }
        mod mongodb_replica_set {
            $(#[test]
            #[ignore = "needs mongod"]
            fn $name() {
                let set = crate::harness::Mongod::start_three_members();
                super::$name(&crate::harness::Backing::Mongo(set));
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
mod mongodb_outages;
mod mongodb_spools;
mod refusals;
