//! Connections that ask for their TLS configuration while the disk is slow.
#![cfg(all(unix, feature = "tls"))]

use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::tls::{TlsOptions, TlsSource};
use rustls::ClientConfig;
use tempfile::NamedTempFile;
use tokio::time::Instant;

const AUTHORITY: &str = include_str!("certificates/authority.pem");

/// A source whose file has become a pipe, so that its next read lasts until the pipe is written.
async fn on_a_slow_disk() -> (TlsSource, NamedTempFile) {
    let (file, mut options) = (NamedTempFile::new().unwrap(), TlsOptions::default());
    std::fs::write(&file, AUTHORITY).unwrap();
    options.root_cert = Some(file.path().into());
    let source = TlsSource::new(options).await.unwrap();
    std::fs::remove_file(&file).unwrap();
    assert!(Command::new("mkfifo").arg(file.path()).status().unwrap().success());
    (source, file)
}

fn are_of_one_read(a: &ClientConfig, b: &ClientConfig) -> bool {
    Arc::ptr_eq(&a.client_auth_cert_resolver, &b.client_auth_cert_resolver)
}

#[tokio::test(start_paused = true)]
async fn connections_that_are_opened_together_all_get_the_new_files() {
    let (source, pipe) = on_a_slow_disk().await;
    let (mut first, mut second) = (pin!(source.config()), pin!(source.config()));
    assert!(first.as_mut().now_or_never().is_none());
    assert!(second.as_mut().now_or_never().is_none());
    // A paused clock stands still while a blocking task runs.
    let (_until_the_end, end) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || end.recv());
    std::fs::write(&pipe, AUTHORITY).unwrap();
    assert!(are_of_one_read(&second.await, &first.await));
}

#[tokio::test(start_paused = true)]
async fn a_hung_read_is_waited_for_only_once() {
    let (source, _pipe) = on_a_slow_disk().await;
    let began = Instant::now();
    let (first, second) = (source.config().await, source.config().await);
    assert!(are_of_one_read(&first, &second));
    assert_eq!(began.elapsed(), Duration::from_millis(250));
}
