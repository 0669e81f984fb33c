//! Connections that ask for their TLS configuration while the disk is slow.
#![cfg(all(unix, feature = "tls"))]

use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use lock_core::tls::{TlsOptions, TlsSource};
use rustls::ClientConfig;
use tempfile::NamedTempFile;
use tokio::time::Instant;

const AUTHORITY: &str = include_str!("certificates/authority.pem");

/// A source whose file has become a pipe, so that its next read lasts until the pipe is written.
/// The configuration is the one from before that.
async fn on_a_slow_disk() -> (TlsSource, NamedTempFile, ClientConfig) {
    let (file, mut options) = (NamedTempFile::new().unwrap(), TlsOptions::default());
    std::fs::write(&file, AUTHORITY).unwrap();
    options.root_cert = Some(file.path().into());
    let source = TlsSource::new(options).await.unwrap();
    let old = before_any_timeout(source.config()).await;
    std::fs::remove_file(&file).unwrap();
    assert!(Command::new("mkfifo").arg(file.path()).status().unwrap().success());
    (source, file, old)
}

/// Tokio's paused clock stands still while a blocking task runs.
async fn before_any_timeout<T>(work: impl Future<Output = T>) -> T {
    let (_until_the_end, end) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || end.recv_timeout(Duration::from_secs(30)));
    work.await
}

/// Each read allocates a resolver, which the clones of its configuration share.
fn are_of_one_read(a: &ClientConfig, b: &ClientConfig) -> bool {
    Arc::ptr_eq(&a.client_auth_cert_resolver, &b.client_auth_cert_resolver)
}

#[tokio::test(start_paused = true)]
async fn connections_that_are_opened_together_all_get_the_new_files() {
    let (source, pipe, old) = on_a_slow_disk().await;
    let (mut first, mut second) = (pin!(source.config()), pin!(source.config()));
    assert!(first.as_mut().now_or_never().is_none());
    assert!(second.as_mut().now_or_never().is_none());
    std::fs::write(&pipe, AUTHORITY).unwrap();
    let (first, second) = before_any_timeout(join(first, second)).await;
    assert!(are_of_one_read(&first, &second) && !are_of_one_read(&first, &old));
}

#[tokio::test(start_paused = true)]
async fn a_hung_read_is_waited_for_once_and_counts_when_it_ends() {
    let (source, pipe, old) = on_a_slow_disk().await;
    let began = Instant::now();
    for _ in 0..3 {
        assert!(are_of_one_read(&source.config().await, &old));
        assert_eq!(began.elapsed(), Duration::from_millis(250));
    }
    std::fs::write(&pipe, AUTHORITY).unwrap();
    let written = std::time::Instant::now();
    while are_of_one_read(&source.config().await, &old) {
        assert!(written.elapsed() < Duration::from_secs(30));
        std::thread::yield_now();
    }
}
