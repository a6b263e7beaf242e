//! Several TCP rails between two hosts.

mod failover;
mod striping;
