//! Sockets, with no system call that a connection could do without.

use super::{check, fcntl, os, own, own_pid, pipe, transfer};
use libc::{c_int, socklen_t};
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, mem};

/// The kernel cuts this down to its own limit.
const BACKLOG: c_int = 65_535;
/// Where systemd puts the first socket.
const FIRST_ACTIVATED: c_int = 3;

/// Listens on exactly this address and family, even while old connections to it linger.
pub(crate) fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = os::tcp_socket(if address.is_ipv6() { libc::AF_INET6 } else { libc::AF_INET })?;
    enable(socket.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEADDR)?;
    if address.is_ipv6() {
        enable(socket.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_V6ONLY)?;
    }
    let (raw, length) = encode_address(address);
    // SAFETY: the first `length` bytes of `raw` are an address.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const raw).cast(), length) })?;
    prepare_listener(socket.as_fd())?;
    Ok(socket.into())
}

/// Whether `bind_tcp` failed because this machine has no such address or family, as with IPv6 turned off.
pub(crate) fn is_missing_family(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT | libc::EADDRNOTAVAIL))
}

/// Sets what accepted connections inherit, and a backlog that takes a burst.
pub(crate) fn prepare_listener(socket: BorrowedFd<'_>) -> io::Result<()> {
    super::set_nonblocking(socket)?;
    enable(socket, libc::IPPROTO_TCP, libc::TCP_NODELAY)?;
    // SAFETY: takes no pointer.
    check(unsafe { libc::listen(socket.as_raw_fd(), BACKLOG) }).map(drop)
}

/// The sockets that systemd passed to this process. Only the first call gets them.
pub(crate) fn activated_listeners() -> io::Result<Vec<TcpListener>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let number = |name| env::var(name).ok()?.parse::<c_int>().ok();
    if number("LISTEN_PID") != Some(own_pid()) || TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    let take = |fd| {
        let listens = option(fd, libc::SO_ACCEPTCONN).is_ok_and(|value| value != 0);
        let domain_is_ip = local_address(fd).is_some();
        if !listens || !domain_is_ip {
            return Err(io::Error::other(format!("descriptor {fd} of LISTEN_FDS is not a listening TCP socket")));
        }
        // SAFETY: it is open, it was passed for this process to own, and `TAKEN` lets that happen once.
        let socket = unsafe { own(fd) }?;
        fcntl(socket.as_fd(), libc::F_SETFD, libc::FD_CLOEXEC)?;
        Ok(TcpListener::from(socket))
    };
    (FIRST_ACTIVATED..FIRST_ACTIVATED.saturating_add(number("LISTEN_FDS").unwrap_or(0))).map(take).collect()
}

/// A non-blocking connection, and its peer's address unless it is a Unix socket.
#[inline]
pub(crate) fn accept(listener: BorrowedFd<'_>) -> io::Result<(OwnedFd, Option<SocketAddr>)> {
    let mut address = empty_address();
    let socket = os::accept(listener, &mut address)?;
    Ok((socket, decode_address(&address)))
}

/// Whether `accept` failed for one connection's own sake, so that the next can be taken at once. Linux passes on a new
/// connection's pending network error this way.
pub(crate) fn is_lost_connection(error: &io::Error) -> bool {
    use libc::{ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, ENOPROTOOPT, EPROTO};
    matches!(
        error.raw_os_error(),
        Some(ECONNABORTED | EHOSTDOWN | EHOSTUNREACH | EINTR | ENETDOWN | ENETUNREACH | ENOPROTOOPT | EPROTO)
    )
}

/// Cheaper than `read`, which passes through the file layer.
#[inline]
pub(crate) fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the buffer is writable for its whole length.
    transfer(|| unsafe { libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), libc::MSG_DONTWAIT) })
}

/// With `closing`, the last packet is held back for the FIN, which the caller must send next.
#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, slices: &[IoSlice<'_>], closing: bool) -> io::Result<usize> {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL | if closing { os::MSG_MORE } else { 0 };
    if let [only] = slices {
        // SAFETY: the slice is readable for its whole length.
        return transfer(|| unsafe { libc::send(socket.as_raw_fd(), only.as_ptr().cast(), only.len(), flags) });
    }
    // SAFETY: all zeroes is a header with no address and no control data.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    message.msg_iov = slices.as_ptr().cast_mut().cast();
    message.msg_iovlen = slices.len() as _;
    // SAFETY: `IoSlice` has the layout of `iovec`, and the kernel only reads them.
    transfer(|| unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags) })
}

#[inline]
pub(crate) fn shut_write(socket: BorrowedFd<'_>) {
    // SAFETY: takes no pointer. A failure means that the peer has gone.
    unsafe { libc::shutdown(socket.as_raw_fd(), libc::SHUT_WR) };
}

/// Closes a socket that may hold unread input, for which a bare close would reset the reply away.
pub(crate) fn close_gently(socket: OwnedFd, scratch: &mut [u8]) {
    // The FIN goes first, so that even input that is still on its way cannot put a reset before it.
    shut_write(socket.as_fd());
    let mut left = pipe::unread_bytes(socket.as_fd());
    while left > 0
        && let Ok(count @ 1..) = receive(socket.as_fd(), scratch)
    {
        left = left.saturating_sub(count);
    }
}

fn enable(socket: BorrowedFd<'_>, level: c_int, name: c_int) -> io::Result<()> {
    let on: c_int = 1;
    let length = size_of::<c_int>() as socklen_t;
    // SAFETY: the value is an int, and the length says so.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const on).cast(), length) }).map(drop)
}

fn option(fd: c_int, name: c_int) -> io::Result<c_int> {
    let (mut value, mut length): (c_int, _) = (0, size_of::<c_int>() as socklen_t);
    // SAFETY: the value is an int, and the length says so. A closed descriptor gives an error.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut length) }).map(|_| value)
}

fn local_address(fd: c_int) -> Option<SocketAddr> {
    let mut address = empty_address();
    let mut length = size_of_val(&address) as socklen_t;
    // SAFETY: the length is that of the storage. A closed descriptor gives an error.
    check(unsafe { libc::getsockname(fd, (&raw mut address).cast(), &mut length) }).ok()?;
    decode_address(&address)
}

fn empty_address() -> libc::sockaddr_storage {
    // SAFETY: all zeroes is an address of no family.
    unsafe { mem::zeroed() }
}

fn encode_address(address: SocketAddr) -> (libc::sockaddr_storage, socklen_t) {
    let mut storage = empty_address();
    let length = match address {
        SocketAddr::V4(address) => {
            // SAFETY: the storage is large enough and aligned for any address, and initialised.
            let raw = unsafe { &mut *(&raw mut storage).cast::<libc::sockaddr_in>() };
            raw.sin_family = libc::AF_INET as _;
            raw.sin_port = address.port().to_be();
            raw.sin_addr.s_addr = address.ip().to_bits().to_be();
            size_of_val(raw)
        }
        SocketAddr::V6(address) => {
            // SAFETY: as above.
            let raw = unsafe { &mut *(&raw mut storage).cast::<libc::sockaddr_in6>() };
            raw.sin6_family = libc::AF_INET6 as _;
            raw.sin6_port = address.port().to_be();
            raw.sin6_addr.s6_addr = address.ip().octets();
            raw.sin6_scope_id = address.scope_id();
            size_of_val(raw)
        }
    };
    (storage, length as socklen_t)
}

fn decode_address(storage: &libc::sockaddr_storage) -> Option<SocketAddr> {
    match c_int::from(storage.ss_family) {
        libc::AF_INET => {
            // SAFETY: the storage is large enough and aligned for any address, and initialised.
            let raw = unsafe { &*(&raw const *storage).cast::<libc::sockaddr_in>() };
            Some((Ipv4Addr::from_bits(u32::from_be(raw.sin_addr.s_addr)), u16::from_be(raw.sin_port)).into())
        }
        libc::AF_INET6 => {
            // SAFETY: as above.
            let raw = unsafe { &*(&raw const *storage).cast::<libc::sockaddr_in6>() };
            let ip = Ipv6Addr::from(raw.sin6_addr.s6_addr);
            Some(SocketAddrV6::new(ip, u16::from_be(raw.sin6_port), 0, raw.sin6_scope_id).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::{PollFd, poll};
    use std::io::{Read, Write};
    use std::net::TcpStream;

    fn wait_readable(fd: BorrowedFd<'_>) {
        assert_eq!(poll(&mut [PollFd::new(fd, true, false)], Some(std::time::Duration::from_secs(20))).unwrap(), 1);
    }

    fn connection() -> (TcpStream, OwnedFd) {
        let listener = bind_tcp((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        wait_readable(listener.as_fd());
        let (socket, address) = accept(listener.as_fd()).unwrap();
        assert_eq!(address, client.local_addr().ok());
        (client, socket)
    }

    #[test]
    fn connections_inherit_no_delay() {
        assert!(TcpStream::from(connection().1).nodelay().unwrap());
    }

    #[test]
    fn a_gentle_close_gives_the_reply_and_eof_despite_unread_input() {
        let (mut client, socket) = connection();
        client.write_all(b"unread").unwrap();
        wait_readable(socket.as_fd());
        send(socket.as_fd(), &[IoSlice::new(b"re"), IoSlice::new(b"ply")], true).unwrap();
        close_gently(socket, &mut [0; 4]);
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert_eq!(reply, "reply");
    }
}
