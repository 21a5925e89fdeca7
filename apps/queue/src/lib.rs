//! A durable, transactional message queue that RabbitMQ clients use unchanged.
//!
//! Imports point one way: [`server`] -> `front` -> `broker` -> `model` -> [`store`], and `front` ->
//! `cluster` -> [`store`]. The `plainsail-queue`
//! binary is the product. For programs, this library has the [`client`] of its JSON API.

#![forbid(unsafe_code)]

mod access;
mod broker;
mod cluster;
pub mod config;
mod front;
mod model;
pub mod salvage;
pub mod server;
pub mod store;
mod tables;

pub use cluster::Witness;
pub use cluster::secret::generate as generate_cluster_secret;
#[doc(inline)]
pub use plainsail_queue_client as client;
