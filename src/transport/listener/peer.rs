//! Whose process has opened a loopback connection. Only Linux tells.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use tokio::sync::OnceCell;

/// The kernel's table may shift while it is read, so that a line is missed.
const LOOKS: usize = 3;

/// The other end of one connection.
pub(super) struct Peer {
    own_end: SocketAddr,
    its_end: SocketAddr,
    is_own_user: OnceCell<bool>,
}

impl Peer {
    pub(super) fn new(own_end: SocketAddr, its_end: SocketAddr) -> Self {
        Self { own_end, its_end, is_own_user: OnceCell::new() }
    }

    /// One that cannot be found, such as a forwarder outside this kernel, counts as a stranger.
    pub(super) async fn may_be_stranger(&self) -> bool {
        let Some(own_user) = own_user() else { return false };
        let (own_end, its_end) = (self.own_end, self.its_end);
        let look = move || (0..LOOKS).find_map(|_| owner(its_end, own_end)) == Some(own_user);
        !*self
            .is_own_user
            .get_or_init(async || tokio::task::spawn_blocking(look).await.unwrap_or(false))
            .await
    }
}

fn own_user() -> Option<u32> {
    cfg_select! {
        // SAFETY: `geteuid` takes nothing and cannot fail.
        target_os = "linux" => { Some(unsafe { libc::geteuid() }) }
        _ => { None }
    }
}

/// Of the socket at `local` that is connected to `remote`. An IPv6 socket can hold an IPv4 connection.
fn owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let as_six = |end: SocketAddr| match end.ip() {
        IpAddr::V4(four) => SocketAddr::new(four.to_ipv6_mapped().into(), end.port()),
        IpAddr::V6(_) => end,
    };
    let in_table = |table: &str, local, remote| {
        let ends = format!(" {} {} ", as_listed(local), as_listed(remote));
        let lines = BufReader::new(std::fs::File::open(table).ok()?).lines().map_while(Result::ok);
        lines.filter(|line| line.contains(&ends)).find_map(|line| {
            let [_, _, _, _, _, _, _, user, _, inode, ..] =
                Vec::from_iter(line.split_whitespace())[..]
            else {
                return None;
            };
            // A socket that has been closed has no inode, and is listed as root's.
            user.parse().ok().filter(|_| inode != "0")
        })
    };
    in_table("/proc/net/tcp", local, remote)
        .or_else(|| in_table("/proc/net/tcp6", as_six(local), as_six(remote)))
}

/// The table has each four bytes of an address as a number in the machine's own order.
fn as_listed(end: SocketAddr) -> String {
    let bytes = match end.ip() {
        IpAddr::V4(four) => four.octets().to_vec(),
        IpAddr::V6(six) => six.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", String::from_iter(words), end.port())
}
