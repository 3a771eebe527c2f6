//! Waits that fail instead of hanging.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Far beyond what a loaded machine needs.
const PATIENCE: Duration = Duration::from_secs(60);

/// Panics if `work`, which `what` describes, does not end.
pub async fn in_the_end<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// Waits for a state that announces itself by no event, such as a gauge's.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let look = async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    in_the_end(what, look).await
}
