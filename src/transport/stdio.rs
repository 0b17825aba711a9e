//! This process's own standard input and output.
//!
//! Tokio's versions hop to another thread for every read and write. Hosts give us pipes or
//! sockets, which the reactor can poll directly.

use tokio::io::{AsyncRead, AsyncWrite};

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

#[cfg(not(unix))]
pub fn open() -> (Reader, Writer) {
    (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()))
}

#[cfg(unix)]
pub fn open() -> (Reader, Writer) {
    use std::fs::File;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::os::unix::fs::FileTypeExt;

    use tokio::net::UnixStream;
    use tokio::net::unix::pipe::{Receiver, Sender};

    fn duplicate(descriptor: BorrowedFd) -> Option<File> {
        descriptor.try_clone_to_owned().ok().map(File::from)
    }
    fn socket(descriptor: BorrowedFd) -> Option<UnixStream> {
        let file = duplicate(descriptor)
            .filter(|file| file.metadata().is_ok_and(|it| it.file_type().is_socket()))?;
        let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
        socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).ok()
    }

    let (stdin, stdout) = (std::io::stdin(), std::io::stdout());
    let reader: Reader = if let Some(socket) = socket(stdin.as_fd()) {
        Box::new(socket)
    } else if let Some(pipe) =
        duplicate(stdin.as_fd()).and_then(|file| Receiver::from_file(file).ok())
    {
        Box::new(pipe)
    } else {
        Box::new(tokio::io::stdin())
    };
    let writer: Writer = if let Some(socket) = socket(stdout.as_fd()) {
        Box::new(socket)
    } else if let Some(pipe) =
        duplicate(stdout.as_fd()).and_then(|file| Sender::from_file(file).ok())
    {
        Box::new(pipe)
    } else {
        Box::new(tokio::io::stdout())
    };
    (reader, writer)
}
