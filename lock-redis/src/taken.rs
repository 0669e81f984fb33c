//! Looking at many locks at once, without a script.

use std::sync::Arc;

use futures_util::future::try_join_all;
use lock_core::Result;
use lock_core::backend::Key;
use redis::{Pipeline, Value};

use crate::connect::{Node, Purpose, Router};
use crate::format;

/// One `EXISTS` for each key, since a cluster or a proxy serves no more in a command. Any answer but
/// a plain yes leaves the lock to be tried, and the try follows redirects and reports refusals.
pub(crate) async fn looks_taken(router: &Router, keys: &[Key]) -> Result<Vec<bool>> {
    let mut by_node: Vec<(Arc<Node>, Vec<usize>)> = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        let node = router.primary(key.as_str())?;
        match by_node.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &node)) {
            Some((_, places)) => places.push(at),
            None => by_node.push((node, vec![at])),
        }
    }
    let ask = |(node, places): (Arc<Node>, Vec<usize>)| async move {
        let mut commands = Pipeline::with_capacity(places.len());
        for &at in &places {
            let mut command = redis::cmd("EXISTS");
            router.dialer.keys.add_key(&mut command, keys[at].as_str(), format::LOCK);
            commands.add_command(command);
        }
        let replies = node.connection(Purpose::Bulk).await?.long_pipeline(commands).await?;
        Result::<_>::Ok(places.into_iter().zip(replies))
    };
    let mut answers = vec![false; keys.len()];
    for (at, reply) in try_join_all(by_node.into_iter().map(ask)).await?.into_iter().flatten() {
        answers[at] = reply == Value::Int(1);
    }
    Ok(answers)
}
