//! What is particular to etcd: its clusters, its logins, its own locks, and what polylock stores on it.

mod cluster;
mod doctor;
mod leases;
mod load;
mod logins;
mod raw;
#[allow(dead_code, reason = "other backends' trials use the rest")]
#[path = "../rotation/mod.rs"]
mod rotation;
mod stored;
mod support;

use std::process::ExitCode;

use test_servers::libtest_mimic::{self, Arguments};

fn main() -> ExitCode {
    let modules = [
        cluster::trials,
        load::trials,
        leases::trials,
        doctor::trials,
        logins::trials,
        raw::trials,
        stored::trials,
    ];
    let mut arguments = Arguments::from_args();
    // Each trial has servers of its own. More at once would starve a small machine's etcd members.
    arguments.test_threads.get_or_insert(3);
    libtest_mimic::run(&arguments, modules.iter().flat_map(|trials| trials()).collect()).exit_code()
}
