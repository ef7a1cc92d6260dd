// Package network holds, in the folders below it, what enforces a rule's connect. Start with gate, which answers a
// plugin's socket calls. names decides which DNS questions leave, proxy checks requests to the user's own proxy, and
// destination is a rule's entries.
//
// # Lookups
//
// These need no entry of their own: a listed name with a search domain added, or with _service._tcp before it; the
// target of its CNAME; the machine's own name; and the name of an address that is loopback, listed or learned. The
// target of an SRV record does need one. Anything but a question, such as a DNS update, needs "*". The sockets of nscd
// and systemd-resolved stay closed without "*", so the C library falls back on DNS.
//
// # Limits
//
// docs/isolation.md has the common ones. These are rare:
//   - Under an entry such as *.example.com, questions can carry data to that domain's name servers.
//   - If the resolver tries an unlisted search domain before the listed one, that question gets "no such host" in
//     silence, even if the name exists.
//   - A name in /etc/hosts is known only by its address, so a denial or a draft gives that address's first name.
//   - A name server that is down gives "server failure", not "connection refused".
//   - A DNS client that needs the length of the sender's address, as Python's recvfrom does, gets none.
//   - Without "*", UDP other than DNS is a denial. With sendmsg, or on a blocking socket that is connected, it is only
//     EPIPE. An audit sees only sendto.
//   - Under "*", UDP also reaches loopback and link-local addresses.
//   - A proxy resolves names itself. shim knows only the usual names of loopback and metadata addresses.
//   - A connection to an http:// proxy, or to a name server over TCP, passes through shim, so bind and socket options
//     apply only that far. A proxy that takes over 100 ms to refuse shows as a reset. Its password is sent as Basic.
//     A request that is ambiguous, or has a head of over 64 KiB, closes the connection.
//   - If the URL of another kind of proxy holds a password, its variable is a denial until env lists it.
//   - A socket that is closed before it is connected lives on for up to 250 ms.
//   - A server on a unix socket sees the supervisor's pid as its client's.
//   - A signal can give EINTR to a blocking recvfrom or recvmsg that has data waiting.
//   - An offline plugin that needs the gate has no loopback where pidfd_getfd is refused.
//
// # Without connect
//
// Below Landlock 9, and for a plugin that calls its host, the gate also serves a rule without connect, to close socket
// files. Such a plugin can't reach other processes' abstract sockets or make unix datagram sockets. A 32-bit program
// can make no socket at all. The plugin does not start where a seccomp listener exists already, as in some set-ups of
// WSL2.
package network
