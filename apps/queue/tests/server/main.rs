//! The real binary, through real sockets. One test program, so that it is linked once.

mod bad_input;
mod cli;
mod client;
mod config;
mod damage;
mod extensions;
mod formats;
mod harness;
mod json_calls;
mod json_refusals;
mod json_tokens;
mod kills;
mod load;
mod memory;
mod model;
mod process;
mod restart;
mod shutdown;
mod slow_clients;
mod tls;
mod tools;
