//! A TCP connection: its slot, its stall clock, and word of what it has written out.

use std::{
    future::{Ready, ready},
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Extension, middleware::AddExtension};
use axum_server::accept::Accept;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};
use tower_layer::Layer;
use waypost_transport::{
    Load,
    budget::{Budget, Permit},
};

/// The connection that a request came on.
pub(crate) struct Connection {
    pub(crate) remote: SocketAddr,
    after_flush: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Connection {
    /// Calls `then` once the kernel has every byte that a response body has yielded so far, or
    /// drops it if the connection ends first. A body waits for that before it yields more.
    pub(crate) fn after_flush(&self, then: impl FnOnce() + Send + 'static) {
        *self.after_flush.lock() = Some(Box::new(then));
    }
}

#[derive(Clone)]
pub(crate) struct Acceptor {
    pub(crate) connections: Budget,
    pub(crate) stall: Duration,
}

impl Acceptor {
    fn admit(&self, stream: TcpStream) -> io::Result<Socket> {
        let Some(_slot) = self.connections.try_take(Load::one(0)) else {
            tracing::debug!("turned an HTTP connection away: gateway.max_connections is reached");
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        {
            let socket = socket2::SockRef::from(&stream);
            // Or the kernel takes megabytes, and a reader must drain a third of them to count as moving.
            socket.set_tcp_notsent_lowat(64 << 10)?;
            // Ends a connection whose other side has vanished with too little pending to block a write.
            socket.set_tcp_user_timeout(Some((2 * self.stall).max(Duration::from_secs(30))))?;
        }
        let connection = Arc::new(Connection { remote: stream.peer_addr()?, after_flush: Mutex::default() });
        Ok(Socket { stream, connection, stall: self.stall, stalls: None, _slot })
    }
}

impl<S> Accept<TcpStream, S> for Acceptor {
    type Stream = Socket;
    type Service = AddExtension<S, Arc<Connection>>;
    type Future = Ready<io::Result<(Socket, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(self.admit(stream).map(|socket| {
            let service = Extension(socket.connection.clone()).layer(service);
            (socket, service)
        }))
    }
}

/// It lies under TLS, which like hyper flushes it only after emptying its own buffer.
pub(crate) struct Socket {
    stream: TcpStream,
    connection: Arc<Connection>,
    stall: Duration,
    /// Runs only while a write is blocked.
    stalls: Option<Pin<Box<Sleep>>>,
    _slot: Permit,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if let written @ Poll::Ready(_) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            self.stalls = None;
            return written;
        }
        let stall = self.stall;
        ready!(self.stalls.get_or_insert_with(|| Box::pin(sleep(stall))).as_mut().poll(cx));
        tracing::warn!(remote = %self.connection.remote, "closed an HTTP connection that read nothing for {stall:?}");
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        let then = self.connection.after_flush.lock().take();
        then.into_iter().for_each(|then| then());
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
