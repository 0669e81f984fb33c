//! polylock, its peers and the raw commands, each as a [`measure::Client`].

pub mod etcd;
pub mod layer;
pub mod memory;
pub mod mysql;
pub mod ours;
pub mod postgres;
pub mod redis;
