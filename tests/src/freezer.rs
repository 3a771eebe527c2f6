//! A runtime that can be stopped dead, as a suspended machine is.

use std::sync::mpsc;

use tokio::{
    runtime::{Builder, Runtime},
    sync::oneshot,
};

/// Whatever is started through [`Freezer::run`] keeps its tasks and sockets on one thread.
pub struct Freezer(Option<Runtime>);

/// The thread stands still until this is dropped.
pub struct Frozen {
    _thaw: mpsc::SyncSender<()>,
}

impl Default for Freezer {
    fn default() -> Self {
        Self(Some(Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread")))
    }
}

impl Freezer {
    fn runtime(&self) -> &Runtime {
        self.0.as_ref().expect("taken only on drop")
    }

    /// Runs `work` on its thread.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        self.runtime().spawn(work).await.expect("the work does not panic")
    }

    /// Returns once the thread stands still.
    pub async fn freeze(&self) -> Frozen {
        let ((stopped, has_stopped), (_thaw, thawed)) = (oneshot::channel(), mpsc::sync_channel(0));
        self.runtime().spawn(async move {
            stopped.send(()).ok();
            thawed.recv().ok();
        });
        has_stopped.await.expect("the thread is running");
        Frozen { _thaw }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
